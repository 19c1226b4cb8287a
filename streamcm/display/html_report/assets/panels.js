const FEW_EVENTS = 20;

function drawHeader(slice) {
  const axis = data.grids.totalByTime?.axis;
  const range = axis?.starts.length && spanText(axis.from[0], axis.to.at(-1));
  const by = data.by.length && `by ${data.by.join(", ")}`;
  byId("facts").textContent = [...data.facts, by, data.window?.name, range].filter(Boolean).join(" · ");

  const firing = data.alerts?.firing;
  Object.assign(byId("verdict"), {
    hidden: !data.alerts,
    className: `badge ${firing ? "bad" : "good"}`,
    textContent: firing ? `${counted(firing, "alert")} firing` : "No alerts firing",
  });

  const slices = data.slices.map((name) => [name, `=${name}`]);
  offer("slice", [["All slices", ""], ...slices], slice < 0 ? "" : `=${choice.slice}`, slices.length);
  if (!axis) return offer("period", [], "", false);
  const own = slice < 0 ? axis : data.grids.slicesByTime.axis;
  const periods = own.starts.map((start, place) => [periodText(own, place), `${start}`]).reverse();
  const chosen = typeof choice.instant === "number" ? own.starts[placeOn(own, choice.instant)] : choice.instant;
  offer("period", [["Whole range", ""], ["Latest", "latest"], ...periods], `${chosen ?? ""}`, periods.length);
}

// Options are replaced only when they differ, or a refresh would close an open menu.
function offer(id, options, chosen, isUseful) {
  const select = byId(id);
  select.parentNode.hidden = !isUseful;
  if (select.offered !== JSON.stringify(options)) {
    select.offered = JSON.stringify(options);
    select.replaceChildren(...options.map(([text, value]) => new Option(text, value)));
  }
  if (select.value !== chosen) select.value = chosen;
}

function intervalText(shown, metric) {
  const [low, high] = ["low", "high"].map((end) => shown.value(`${metric}_${end}`));
  return low === null ? "" : `${valueText(metric, low)} to ${valueText(metric, high)}`;
}

function drawTiles(slice, shown) {
  const tile = (tag, name, value, note, aside) => {
    const heading = element("span", {}, name, small(aside));
    return element(tag, { className: "tile" }, heading, element("b", {}, value), small(note || "\u00a0"));
  };
  const hasLatest = choice.instant === null && data.grids.totalByTime?.axis.starts.length > 1;
  const latest = hasLatest && view(slice, "latest");
  const tiles = data.metrics.map((metric) => {
    const interval = intervalText(shown, metric);
    const note = interval && `${100 * data.level}%: ${interval}`;
    const aside = latest && `latest ${valueText(metric, latest.value(metric))}`;
    const made = tile("button", metric, valueText(metric, shown.value(metric)), note, aside);
    made.ariaPressed = metric === choice.metric;
    return picking(made, `metric ${metric}`, { metric });
  });
  // Some states know only how many events lacked a label, and not when or where.
  const [, tally] = data.tallies[0];
  const isKnown = data.grids.total.unlabelled || !(tally.missing_label || tally.missing);
  const seen = shown.n + shown.unlabelled;
  const note = !isKnown ? "more in the tally" : seen && `${percent(shown.n / seen)} coverage`;
  const aside = latest && `latest ${amountText(latest.n)}`;
  tiles.push(tile("div", "labelled", amountText(shown.n), note, aside));
  const defaulted = Object.fromEntries(data.tallies).Join?.defaulted;
  if (defaulted) {
    const share = `${percent(defaulted / tally.counted)} of all labelled`;
    tiles.push(tile("div", "hold the default", amountText(defaulted), share));
  }
  byId("tiles").replaceChildren(...tiles);
}

function drawAlerts(slice) {
  if (!data.alerts) return section("alerts", null);
  const cards = data.alerts.listed.map((alert, place) => {
    const isFiring = alert.to === null;
    const card = element(
      "div",
      { className: `alert ${alert.slice === slice ? "chosen" : ""}` },
      element("span", { className: `badge ${isFiring ? "bad" : ""}` }, isFiring ? "Firing" : "Resolved"),
      small(` ${isFiring ? `since ${alert.from}` : spanText(alert.from, alert.to)} · ${alert.alert}`),
      element("p", {}, alert.message),
      alert.why && element("p", {}, small(`Why: ${alert.why}`)),
    );
    const metric = data.metrics.includes(alert.metric) ? alert.metric : choice.metric;
    const change = { metric, slice: data.slices[alert.slice] ?? null, instant: alert.start };
    return picking(card, `alert ${place}`, change);
  });
  const { all, firing, unjudged } = data.alerts;
  const about = all ? `${amountText(firing)} firing, ${amountText(all - firing)} resolved` : "";
  if (unjudged || !all) cards.push(empty(unjudged ?? "No rule has fired."));
  section("alerts", "Alerts", about, ...cards);
}

function drawSlices(chosen) {
  if (!data.slices.length) return section("slices", null);
  const { metric } = choice;
  const byTime = data.grids.slicesByTime;
  const series = byTime?.axis.starts.length > 1 && byTime.values[metric];
  const defined = series ? series.flat().filter((value) => value !== null) : [];
  const [low, high] = [Math.min, Math.max].map((pick) => defined.reduce((a, b) => pick(a, b), defined[0]));
  const firing = new Set(data.alerts?.listed.filter((each) => each.to === null).map((each) => each.slice));
  const hasCoverage = Boolean(data.grids.slices.unlabelled);

  const views = data.slices.map((name, place) => ({ name, place, ...view(place) }));
  // A slice with one unlucky event would always lead.
  const tier = (each) => (each.value(metric) === null ? 2 : each.n < FEW_EVENTS ? 1 : 0);
  views.sort((a, b) => tier(a) - tier(b) || data.directions[metric] * (a.value(metric) - b.value(metric)));
  const rows = views.map((each) => {
    const seen = each.n + each.unlabelled;
    const row = tableRow("td", [
      `${firing.has(each.place) ? "▼ " : ""}${each.name}`,
      series && sparkline(byTime.axis, series[each.place], low, high),
      element("span", { title: intervalText(each, metric) }, valueText(metric, each.value(metric))),
      amountText(each.n),
      ...(hasCoverage ? [seen > 0 && percent(each.n / seen)] : []),
    ]);
    row.classList.toggle("firing", firing.has(each.place));
    row.classList.toggle("chosen", each.place === chosen);
    return picking(row, `slice ${each.name}`, { slice: each.place === chosen ? null : each.name });
  });
  const header = [data.by.join(" · "), "", metric, "events", ...(hasCoverage ? ["coverage"] : [])];
  const few = views.some((each) => tier(each) === 1) && `those under ${FEW_EVENTS} events last`;
  const about = [amountText(rows.length), data.window && views[0].when, few].filter(Boolean);
  section("slices", "Slices, worst first", about.join(", "), list(header, rows));
}

function drawTally() {
  const lines = data.tallies.map(([title, tally]) => {
    const parts = Object.entries(tally).map(([reason, n]) => `${amountText(n)} ${reason.replaceAll("_", " ")}`);
    return element("p", {}, element("b", {}, title), parts.join(" · "));
  });
  byId("tally").replaceChildren(...lines);
  for (const id of ["notes", "notices"]) byId(id).replaceChildren(...data[id].map((text) => element("p", {}, text)));
}
