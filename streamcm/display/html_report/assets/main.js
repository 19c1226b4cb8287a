function render() {
  if (!data.metrics.includes(choice.metric)) {
    const firing = data.alerts?.listed.find((each) => each.to === null && data.metrics.includes(each.metric));
    choice.metric = firing?.metric ?? data.metrics[0];
  }
  if (!data.grids.totalByTime?.axis.starts.length) choice.instant = null;
  const focused = document.activeElement.dataset.pick;
  const scrolls = [...document.querySelectorAll(".body")].map((body) => [body, body.scrollTop]);
  const slice = chosenSlice();
  const shown = view(slice);
  // Curves and labels are kept for each window and for each slice, but not for each of both.
  const broader = slice < 0 ? shown : view(slice, null);

  drawHeader(slice);
  drawTiles(slice, shown);
  drawAlerts(slice);
  drawSlices(slice);
  drawMatrix(shown);
  drawLabels(broader);
  drawTally();
  drawStatus();
  // Last, and both shown or hidden before either is drawn, since they measure their room.
  byId("time").hidden = !data.grids.totalByTime?.axis.starts.length;
  drawCurves(broader);
  drawTimeline(slice);

  for (const [body, top] of scrolls) body.scrollTop = top;
  const same = [...document.querySelectorAll("[data-pick]")].find((each) => each.dataset.pick === focused);
  same?.focus({ preventScroll: true });
}

byId("slice").onchange = ({ target }) => choose({ slice: target.value ? target.value.slice(1) : null });
byId("period").onchange = ({ target: { value } }) =>
  choose({ instant: value === "latest" ? value : value ? Number(value) : null });
addEventListener("resize", render);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
render();
if (data.refresh) setTimeout(update, 1e3 * data.refresh);
