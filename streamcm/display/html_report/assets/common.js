"use strict";
// Users' text reaches the page only as text nodes and attributes, and never reaches Plotly.

const byId = (id) => document.getElementById(id);
let data = JSON.parse(byId("data").textContent);
// Held by value, so that they outlive a refresh. `instant` is a time, or "latest".
const choice = { metric: null, slice: null, instant: null };

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

const small = (...text) => element("small", {}, ...text);
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const percent = (share) => (share < 1 && share > 0.999 ? ">99.9%" : `${(100 * share).toFixed(1)}%`);
const sum = (values) => values.reduce((total, value) => total + value, 0);

function amountText(amount) {
  const digits = amount >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return amount.toLocaleString("en", digits);
}

function valueText(metric, value) {
  if (value == null) return "undefined";
  if (["tp", "fp", "fn", "tn"].includes(metric)) return amountText(value);
  return value && Math.abs(value) < 0.001 ? value.toPrecision(2) : value.toFixed(4);
}

const counted = (number, noun) => `${amountText(number)} ${noun}${number === 1 ? "" : "s"}`;

function spanText(from, to) {
  if (from.endsWith(" 00:00") && to.endsWith(" 00:00")) {
    const [first, last] = [from, to].map((time) => time.slice(0, -6));
    return Date.parse(last) - Date.parse(first) === 864e5 ? first : `${first} to ${last}`;
  }
  return `${from} to ${to.startsWith(from.slice(0, 11)) ? to.slice(11) : to}`;
}

const periodText = (axis, place) => spanText(axis.from[place], axis.to[place]);

// A period's place on an axis, or -1 if the axis has none at that time.
function placeOn(axis, instant) {
  if (instant === "latest") return axis.latest;
  const place = axis.starts.findLastIndex((start) => start <= instant);
  return place >= 0 && instant < axis.ends[place] ? place : -1;
}

// One slice's numbers, or all slices' for -1, in a period or, for null, over the whole range.
function view(slice, instant = choice.instant) {
  const whole = instant === null;
  const grid = data.grids[(slice < 0 ? "total" : "slices") + (whole ? "" : "ByTime")];
  const place = whole ? 0 : placeOn(grid.axis, instant);
  const at = (rows) => rows?.[Math.max(slice, 0)][place];
  const when = whole ? "whole range" : place < 0 ? "no events then" : periodText(grid.axis, place);
  const who = slice < 0 ? "all slices" : data.slices[slice];
  return {
    when,
    about: [data.slices.length && who, data.window && when].filter(Boolean).join(", "),
    n: at(grid.n) ?? 0,
    unlabelled: at(grid.unlabelled) ?? 0,
    matrix: at(grid.matrices),
    extras: at(grid.extras),
    value: (name) => at(grid.values[name]) ?? null,
  };
}

const chosenSlice = () => data.slices.indexOf(choice.slice);

function choose(change) {
  Object.assign(choice, change);
  render();
}

// Makes a row or card act as a button.
function picking(made, key, change) {
  Object.assign(made, { tabIndex: 0, onclick: () => choose(change) });
  made.onkeydown = (event) => event.key === "Enter" && choose(change);
  made.dataset.pick = key;
  return made;
}

// Fills a section, or hides it for a null title.
function section(id, title, subtitle, ...body) {
  byId(id).hidden = title === null;
  byId(id).querySelector("h2").replaceChildren(title ?? "", small(subtitle ?? ""));
  byId(id).querySelector(".body")?.replaceChildren(...body);
}

// `names` columns hold text, and the rest numbers.
function tableRow(tag, cells, names = 1) {
  const style = (cell, place) => (place < names ? { className: "name", title: cell } : {});
  return element("tr", {}, cells.map((cell, place) => element(tag, style(cell, place), cell)));
}

const list = (header, rows, names) =>
  element("table", { className: "list" }, tableRow("th", header, names), rows);
const empty = (text) => element("p", { className: "empty" }, text);
