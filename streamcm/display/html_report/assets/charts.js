const rem = () => parseFloat(getComputedStyle(document.documentElement).fontSize);

function plot(id, traces, layout) {
  const lines = { gridcolor: colour("rule"), ticklabelstandoff: 4, zeroline: false, automargin: true };
  for (const name of ["xaxis", "yaxis", "yaxis2"]) {
    if (layout[name]) layout[name] = { ...lines, ...layout[name] };
  }
  const family = getComputedStyle(document.body).fontFamily;
  const font = { family, size: 0.9 * rem(), color: colour("soft") };
  const style = {
    font,
    width: byId(id).clientWidth,
    height: byId(id).clientHeight,
    margin: { l: rem(), r: rem(), t: rem() / 2, b: rem() },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    hoverlabel: { bgcolor: colour("card"), font: { ...font, color: colour("text") } },
    showlegend: false,
  };
  const config = { displayModeBar: false, typesetMath: false, showTips: false };
  Plotly.react(id, traces, { ...style, ...layout }, config);
}

// Points for a line, with a null wherever no window had events. Lone points get a marker.
function line(axis, values, style) {
  const [x, y, customdata, breaks] = [[], [], [], new Set(axis.breaks)];
  values.forEach((value, place) => {
    if (breaks.has(place)) x.push(axis.to[place - 1]), y.push(null), customdata.push(null);
    x.push(axis.from[place]), y.push(value), customdata.push(axis.starts[place]);
  });
  const isLone = (place) => y[place - 1] == null && y[place + 1] == null;
  const size = y.map((_, place) => (isLone(place) || y.length < 40 ? rem() / 2.4 : 0));
  const marker = { size, opacity: 1, line: { width: 0 } };
  return { x, y, customdata, marker, mode: "lines+markers", ...style };
}

// One closed shape for each unbroken run, since a fill would bridge the gaps.
function band(axis, lows, highs) {
  const [low, high] = [line(axis, lows), line(axis, highs)];
  const [x, y] = [[], []];
  let run = [];
  [...low.y, null].forEach((value, place) => {
    if (value !== null) return run.push(place);
    const back = run.toReversed();
    x.push(...[...run, ...back].map((at) => low.x[at]), null);
    y.push(...run.map((at) => low.y[at]), ...back.map((at) => high.y[at]), null);
    run = [];
  });
  const fill = { fill: "toself", fillcolor: `${colour("main")}26` };
  return { x, y, ...fill, mode: "none", hoverinfo: "skip" };
}

function drawTimeline(slice) {
  const { totalByTime: total, slicesByTime } = data.grids;
  if (!total?.axis.starts.length) return section("time", null);
  const [metric, row] = [choice.metric, Math.max(slice, 0)];
  const own = slice < 0 ? total : slicesByTime;
  const { axis } = own;
  const lows = own.values[`${metric}_low`];
  const stroke = (name, width) => ({ color: colour(name), width: (width * rem()) / 13 });
  const alerts = (data.alerts?.listed ?? []).filter(
    (alert) =>
      (slice < 0 || alert.slice === slice) &&
      alert.start >= axis.starts[0] &&
      alert.start < axis.ends.at(-1),
  );
  // A slice's collapse hardly moves the total, so a few of those firing are drawn beside it.
  const isDrawn = (alert) => alert.to === null && alert.metric === metric && alert.slice !== null;
  const firing = slice < 0 ? [...new Set(alerts.filter(isDrawn).map((each) => each.slice))].slice(0, 3) : [];
  const legend = [
    slice < 0 ? data.slices.length && "all slices" : data.slices[slice],
    firing.length && `${firing.map((place) => data.slices[place]).join(", ")} in red`,
    slice >= 0 && "all slices in grey",
    lows && `${100 * data.level}% interval shaded`,
    alerts.length && "▼ alert fired",
    own.unlabelled && "unlabelled in amber",
    data.window.zone,
  ];
  section("time", `${metric} over time`, legend.filter(Boolean).join(" · "));

  const tone = (alert) => colour(alert.to === null ? "bad" : "warn");
  const bars = (counts, name, color) => ({
    type: "bar", yaxis: "y2", x: axis.from, y: counts, customdata: axis.starts, name,
    marker: { color, opacity: 0.6, line: { width: 0 } },
  });
  const traces = [
    lows && band(axis, lows[row], own.values[`${metric}_high`][row]),
    slice >= 0 &&
      line(total.axis, total.values[metric][0], { name: "all slices", line: stroke("faint", 1) }),
    ...firing.map((place) =>
      line(slicesByTime.axis, slicesByTime.values[metric][place], { name: "firing", line: stroke("bad", 1) }),
    ),
    line(axis, own.values[metric][row], { name: metric, line: stroke("main", 1.8) }),
    bars(own.n[row], "events", colour("faint")),
    own.unlabelled && bars(own.unlabelled[row], "without a label", colour("warn")),
  ];
  const upright = (x0, x1, style) => ({ type: "rect", yref: "paper", y0: 0, y1: 1, x0, x1, ...style });
  const shapes = alerts.map((alert) =>
    slice < 0
      ? upright(alert.from, alert.from, { type: "line", opacity: 0.5, line: { color: tone(alert), width: 1, dash: "dot" } })
      : upright(alert.from, alert.to ?? axis.to.at(-1), { fillcolor: tone(alert), opacity: 0.12, line: { width: 0 } }),
  );
  const place = choice.instant === null ? -1 : placeOn(axis, choice.instant);
  if (place >= 0) {
    shapes.push(upright(axis.from[place], axis.from[place], { type: "line", line: stroke("text", 1) }));
  }
  const annotations = alerts.map((alert) => ({
    x: alert.from, y: 1, yref: "paper", yanchor: "middle", text: "▼", showarrow: false,
    font: { color: tone(alert), size: rem() },
  }));
  const isZero = own.values[metric][row].every((value) => !value);
  plot("timeline", traces.filter(Boolean), {
    shapes,
    annotations,
    barmode: "stack",
    bargap: axis.starts.length > 100 ? 0 : 0.15,
    hovermode: "x unified",
    uirevision: "zoom",
    xaxis: { type: "date", anchor: "y2", showgrid: false },
    yaxis: { domain: [0.24, 1], fixedrange: true, rangemode: isZero ? "nonnegative" : "normal" },
    yaxis2: { domain: [0, 0.16], fixedrange: true, nticks: 2, showgrid: false, title: { text: "events" } },
  });
  byId("timeline").removeAllListeners("plotly_click");
  byId("timeline").on("plotly_click", ({ points }) => choose({ instant: points.at(-1).customdata }));
}

const CURVES = {
  roc: ["ROC", "False positive rate", "True positive rate"],
  precision: ["Precision and recall", "Recall", "Precision"],
  calibration: ["Calibration", "Mean probability", "Share of positives"],
};

function drawCurves(shown) {
  if (!data.grids.total.extras?.[0][0].roc) return section("curves", null);
  section("curves", "Curves", shown.about);
  for (const [id, [name, across, up]] of Object.entries(CURVES)) {
    const [x, y, thresholds] = shown.extras?.[id] ?? [[], []];
    const threshold = thresholds ? "<br>threshold %{customdata}" : "";
    const curve = {
      x, y, customdata: thresholds, line: { color: colour("main"), width: rem() / 6 },
      mode: thresholds && x.length > 1 ? "lines" : "lines+markers",
      hovertemplate: `${across} %{x}<br>${up} %{y}${threshold}<extra></extra>`,
    };
    const guide = {
      x: [0, 1], y: [0, 1], mode: "lines", hoverinfo: "skip",
      line: { color: colour("faint"), width: 1, dash: "dot" },
    };
    const unit = (text) => ({ title: { text }, range: [-0.02, 1.02], fixedrange: true });
    plot(id, id === "precision" ? [curve] : [guide, curve], {
      title: { text: name, font: { size: rem(), color: colour("text") } },
      margin: { l: rem(), r: rem(), t: 2 * rem(), b: rem() },
      xaxis: unit(across),
      yaxis: unit(up),
    });
  }
}

// Every slice's line shares one scale, so that a flat one looks flat.
function sparkline(axis, values, low, high) {
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  const [first, breaks] = [axis.starts[0], new Set(axis.breaks)];
  const steps = values.map((value, place) => {
    if (value === null) return "";
    const x = (100 * (axis.starts[place] - first)) / (axis.starts.at(-1) - first || 1);
    const point = `${x.toFixed(1)} ${((20 * (high - value)) / (high - low || 1)).toFixed(1)}`;
    return values[place - 1] == null || breaks.has(place) ? `M${point}h0` : `L${point}`;
  });
  path.setAttribute("d", steps.join(""));
  svg.setAttribute("viewBox", "0 0 100 20");
  svg.setAttribute("class", "spark");
  svg.append(path);
  return svg;
}
