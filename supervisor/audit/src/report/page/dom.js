// Elements. Every text enters the page through `h` or `plain`, and never as markup.
"use strict";

// What would hide or reorder the text around it.
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;

function plain(text) {
  const escape = (c) => `\\u{${c.codePointAt(0).toString(16)}}`;
  return String(text).replaceAll("\r\n", "\n").replace(UNSEEN, escape);
}

// h("p.faint", {hidden: true}, "text", [more], null): a plain object sets properties.
function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  if (parts[0]?.constructor === Object) Object.assign(element, parts.shift());
  return fill(element, parts);
}

function fill(element, ...parts) {
  element.replaceChildren();
  for (const part of parts.flat(Infinity)) {
    if (part != null && part !== false) element.append(part instanceof Node ? part : plain(part));
  }
  return element;
}

const card = (title, hint, ...body) =>
  h("section.card", h("h2", title, hint && h("small", hint)), body);

const notice = (colour, title, lines) =>
  h(
    `section.card.notice.${colour}`,
    h("h2", title),
    lines.map((line) => h("p", line)),
  );

const tile = (name, value, beneath) =>
  h(".tile", h("span", name), h("b", value), h("span", beneath));

const legend = (names) =>
  h(
    ".legend",
    Object.entries(names).map(([colour, name]) => h(`span.${colour}`, name)),
  );

// Each row starts with its heading.
function table(headings, rows) {
  const row = ([name, ...cells]) =>
    h(
      "tr",
      h("th", name),
      cells.map((cell) => h("td", cell)),
    );
  return h(
    "table",
    headings &&
      h(
        "tr",
        headings.map((name) => h("th", name)),
      ),
    rows.map(row),
  );
}

// A menu of `names`, above what `show` makes of the chosen one's index.
function chooser(label, names, show, first = 0) {
  const body = h(".stack", show(first));
  const menu = h(
    "select",
    { ariaLabel: label },
    names.map((name) => h("option", name)),
  );
  menu.selectedIndex = first;
  menu.onchange = () => fill(body, show(menu.selectedIndex));
  return [names.length > 1 && h(".tools", menu), body];
}
