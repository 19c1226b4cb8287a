// A served page fetches itself, takes the new data, and says when it cannot be trusted.

const QUIET_MS = 5 * 60e3;
const live = { heard: Date.now(), changed: null, opened: Date.now(), failure: null };

function lengthText(ms) {
  const units = [[864e5, "day"], [36e5, "hour"], [6e4, "minute"], [1e3, "second"]];
  const [size, unit] = units.find(([size]) => ms >= 2 * size) ?? units.at(-1);
  return counted(Math.floor(ms / size), unit);
}

function staleness() {
  const patience = Math.max(QUIET_MS, 3e3 * data.refresh);
  const quiet = Date.now() - (live.changed ?? live.opened);
  const axis = data.grids.totalByTime?.axis;
  if (axis?.starts.length) {
    // On the server's clock, since this screen's may be wrong.
    const age = data.built - axis.ends[axis.latest];
    if (age > Math.max(patience, axis.ends[axis.latest] - axis.starts[axis.latest])) {
      const state = live.changed && quiet < patience ? "Behind" : "Stale";
      return `${state}: the newest window ended ${lengthText(age)} ago.`;
    }
  }
  return quiet > patience ? `Stale: no new events for ${lengthText(quiet)}.` : "";
}

function drawStatus() {
  if (!data.refresh) {
    byId("status").textContent = `Made ${new Date(data.built).toISOString().slice(0, 16).replace("T", " ")} UTC`;
    return;
  }
  const age = lengthText(Date.now() - live.heard);
  const warning = live.failure ? `${live.failure} These numbers are from ${age} ago. Still trying.` : staleness();
  Object.assign(byId("warning"), { hidden: !warning, textContent: warning });
  document.body.classList.toggle("gone", Boolean(live.failure));
  byId("status").className = warning ? "" : "live";
  const time = new Date(live.heard).toLocaleTimeString("en-GB");
  byId("status").textContent = `${warning ? "Last updated" : "● Live, updated"} ${time}`;
}

async function update() {
  try {
    const signal = AbortSignal.timeout(Math.max(30e3, 2e3 * data.refresh));
    live.failure = await takeFrom(await fetch(location.pathname, { cache: "no-store", signal }));
  } catch {
    live.failure = "The server is not answering.";
  }
  drawStatus();
  setTimeout(update, 1e3 * data.refresh);
}

// Returns what went wrong, if anything.
async function takeFrom(response) {
  if (!response.ok) return `The server answered with error ${response.status}.`;
  const found = (await response.text()).match(/id="data" type="application\/json">([^<]*)/);
  if (!found) return "The server sent something other than a report.";
  const [before, after] = [data, JSON.parse(found[1])];
  const differs = (part) => JSON.stringify(part(before)) !== JSON.stringify(part(after));
  data = { ...after, refresh: after.refresh ?? before.refresh };
  live.heard = Date.now();
  if (differs((each) => each.tallies)) live.changed = live.heard;
  if (differs((each) => ({ ...each, built: 0 }))) render();
  return null;
}
