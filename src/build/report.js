"use strict";
// Names reach the page only as text nodes and attributes, never as markup.
const { title, rules, bundles, files, unused } = JSON.parse(document.getElementById("facts").textContent);
const ROWS_AT_ONCE = 100;
const SMALLEST_TILE = 60; // square pixels
const LABEL_HEIGHT = 18;
const LETTER_WIDTH = 7.5;
const byId = id => document.getElementById(id);
const total = (items, key = "size") => items.reduce((sum, item) => sum + item[key], 0);
const largestFirst = items => [...items].sort((a, b) => b.size - a.size);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const isBuilt = total(bundles, "stored") > 0;
let openBundle = null;

function formatSize(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${" KMGT"[power]}iB` : `${bytes} B`;
}

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups.values()];
}

const fileLink = file => element("button", { onclick: () => showWhy(file) }, file.path);

function describeBundle({ name, delivery, encrypted, locale }) {
  return `${name} (${[delivery, encrypted && "encrypted", locale && `locale ${locale}`].filter(Boolean).join(", ")})`;
}

// Columns after the first `textColumns` hold numbers.
function showTable(id, note, headings, textColumns, items, cellsOf) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell, column) =>
    element(tag, { className: column < textColumns ? "" : "number" }, ...[cell].flat())));
  const body = element("tbody", {});
  const more = element("button", { onclick: extend }, "Show more");
  function extend() {
    body.append(...items.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE).map(item => row("td", cellsOf(item))));
    more.hidden = body.rows.length === items.length;
  }
  extend();
  const table = element("table", {}, element("thead", {}, row("th", headings)), body);
  byId(id).replaceChildren(element("p", {}, note), items.length ? element("div", { className: "rows" }, table, more) : "");
}

// A squarified treemap. Items too small to see share one last tile, which has `rest`.
function layOut(items, { x, y, width, height }) {
  const scale = width * height / total(items);
  const sorted = largestFirst(items).filter(item => item.size);
  const queue = sorted.filter(item => item.size * scale >= SMALLEST_TILE);
  const rest = sorted.slice(queue.length);
  if (rest.length) queue.push(rest.length > 1 ? { size: total(rest), rest } : rest[0]);
  const tiles = [];
  for (let first = 0, end; first < queue.length; first = end) {
    const side = Math.min(width, height);
    let area = 0, worst = Infinity, least = Infinity, most = 0;
    for (end = first; end < queue.length; end++) {
      const next = queue[end].size * scale, squared = ((area + next) / side) ** 2;
      least = Math.min(least, next);
      most = Math.max(most, next);
      const ratio = Math.max(most / squared, squared / least);
      if (ratio > worst) break;
      worst = ratio;
      area += next;
    }
    const depth = area / side, upright = width >= height;
    let along = 0;
    for (const item of queue.slice(first, end)) {
      const length = item.size * scale / depth;
      tiles.push(upright ? { item, x, y: y + along, width: depth, height: length }
                         : { item, x: x + along, y, width: length, height: depth });
      along += length;
    }
    if (upright) [x, width] = [x + depth, width - depth];
    else [y, height] = [y + depth, height - depth];
  }
  return tiles;
}

function placed(node, { x, y, width, height }) {
  Object.assign(node.style, { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` });
  return node;
}

const nameWithLocale = ({ name, locale }) => !locale || name.split("/").includes(locale) ? name : `${name}/${locale}`;

// The end of a path tells tiles apart; the start is mostly the same.
function shorten(path, width) {
  const parts = path.split("/");
  while (parts.length > 1 && parts.join("/").length * LETTER_WIDTH > width) parts.shift();
  return parts.join("/");
}

function drawTile(box) {
  const { item } = box, sample = item.rest ? item.rest[0] : item, bundle = sample.bundle ?? sample;
  const name = item.rest ? counted(item.rest.length, `smaller ${openBundle ? "file" : "bundle"}`)
                         : item.path ?? describeBundle(item);
  const label = item.rest ? name : shorten(item.path ?? nameWithLocale(item), box.width);
  const hasLabel = box.width > 40 && box.height > LABEL_HEIGHT;
  const tile = element("button", {
    className: `tile ${bundle.delivery} ${bundle.encrypted ? "encrypted" : ""}`,
    title: `${name}, ${formatSize(item.size)}`,
    onclick: () => item.path ? showWhy(item) : item.rest ? showFiles(item.rest.flatMap(part => part.files ?? part))
                                                         : showBundle(item),
  }, hasLabel ? label : "");
  const inside = { ...box, y: box.y + LABEL_HEIGHT, height: box.height - LABEL_HEIGHT };
  const parts = hasLabel && item.files?.length > 1 ? layOut(item.files, inside) : [];
  return [placed(tile, box), ...parts.map(part => placed(element("div", { className: "part" }), part))];
}

function drawMap() {
  const map = byId("map"), box = { x: 0, y: 0, width: map.clientWidth, height: map.clientHeight };
  map.replaceChildren(...layOut(openBundle ? openBundle.files : bundles, box).flatMap(drawTile));
}

function showBundle(bundle) {
  openBundle = bundle;
  byId("map-title").textContent = bundle ? `Files of ${describeBundle(bundle)}` : "Bundles, by the size of their files";
  byId("back").hidden = !bundle;
  byId("search").value = "";
  drawMap();
  showFiles(bundle ? bundle.files : files);
}

function showFiles(shown) {
  showTable("files", `${counted(shown.length, "file")}, ${formatSize(total(shown))}`, ["File", "Size"], 1,
            largestFirst(shown), file => [fileLink(file), formatSize(file.size)]);
}

function showWhy(file) {
  const chain = [];
  for (let step = file; step; step = files[step.referrer]) chain.push(step);
  chain.reverse();
  const reason = step => step === chain[0] ? ` is collected by ${rules}:${step.line}` : " is passive, and the file above refers to it";
  byId("why").replaceChildren(
    element("ol", {}, ...chain.map(step => element("li", {}, fileLink(step), reason(step)))),
    element("p", {}, `${formatSize(file.size)}, in the bundle `,
            element("button", { onclick: () => showBundle(file.bundle) }, describeBundle(file.bundle))));
  byId("why").scrollIntoView({ block: "nearest" });
}

function showSizes() {
  const keyOf = bundle => `${bundle.delivery} ${bundle.locale ?? ""}`;
  const groups = groupBy(bundles, keyOf).sort((a, b) => keyOf(a[0]).localeCompare(keyOf(b[0])));
  showTable("sizes", isBuilt ? "Stored sizes are what a client downloads." : "A dry run has no stored sizes.",
            ["Delivery", "Locale", "Size", "Stored"], 2, groups,
            group => [group[0].delivery, group[0].locale ?? "all", formatSize(total(group)),
                      isBuilt ? formatSize(total(group, "stored")) : "-"]);
}

// Copies within one bundle are stored once, so only further bundles count.
function showDuplicates() {
  const sets = largestFirst(groupBy(files.filter(file => file.digest), file => file.digest)
    .filter(copies => copies.length > 1)
    .map(copies => ({ copies, size: copies[0].size * (new Set(copies.map(file => file.bundle)).size - 1) })));
  showTable("duplicates", `${counted(sets.length, "set")} of equal files. Copies in other bundles take ${formatSize(total(sets))}.`,
            ["Files", "Extra"], 1, sets, set => [set.copies.slice(0, ROWS_AT_ONCE).map(fileLink), formatSize(set.size)]);
}

function showNeeds() {
  const needs = files.filter(file => file.bundle.delivery === "builtin").flatMap(file =>
    (file.uses ?? []).map(place => [file, files[place]]).filter(([, used]) => used.bundle.delivery === "on-demand"));
  showTable("needs", `${counted(needs.length, "reference")} that may wait for a download.`, ["Built in", "On demand"], 2,
            needs, pair => pair.map(fileLink));
}

for (const bundle of bundles) bundle.files = [];
for (const file of files) (file.bundle = bundles[file.bundle]).files.push(file);
document.title = byId("title").textContent = `Release of ${title}`;
byId("summary").textContent = `${counted(files.length, "file")} in ${counted(bundles.length, "bundle")}: ` +
  formatSize(total(files)) + (isBuilt ? `, stored in ${formatSize(total(bundles, "stored"))}` : "");
byId("why").append(element("p", {}, "Choose a file in a list, or open a bundle in the map."));
byId("back").onclick = () => showBundle(null);
byId("search").oninput = ({ target }) =>
  showFiles(files.filter(file => file.path.toLowerCase().includes(target.value.toLowerCase())));
showSizes();
showDuplicates();
showNeeds();
showTable("unused", `${counted(unused.length, "file")} that no packed file refers to, ${formatSize(total(unused))}.`,
          ["File", "Size"], 1, largestFirst(unused), file => [file.path, formatSize(file.size)]);
showBundle(null);
addEventListener("resize", drawMap);
drawMap(); // again, since a scroll bar may have appeared
