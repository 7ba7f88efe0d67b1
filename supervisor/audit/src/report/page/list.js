// A table of any length. Only the rows in view are elements.
"use strict";

// As in the style sheet.
const ROW_HEIGHT = 26;
const ROWS_SHOWN = 80;

// `columns` maps each heading to its width. `cells(item)` gives a row, and `choose(item)` is called
// for a click or an arrow key.
function list(columns, items, cells, choose) {
  const lay = (element) => {
    element.style.gridTemplateColumns = Object.values(columns).join(" ");
    return element;
  };
  const sheet = h("div");
  const rows = h(".rows", { tabIndex: 0, role: "grid" }, sheet);
  let chosen;

  function paint() {
    const first = Math.max(0, Math.floor(rows.scrollTop / ROW_HEIGHT) - 5);
    const row = (item, offset) => {
      const properties = {
        role: "row",
        ariaSelected: item === chosen,
        onclick: () => select(item),
      };
      const element = lay(
        h(
          ".row",
          properties,
          cells(item).map((cell) => h("span", cell)),
        ),
      );
      element.style.top = `${(first + offset) * ROW_HEIGHT}px`;
      return element;
    };
    sheet.style.height = `${items.length * ROW_HEIGHT}px`;
    fill(sheet, items.slice(first, first + ROWS_SHOWN).map(row));
  }

  function select(item) {
    chosen = item;
    const top = items.indexOf(item) * ROW_HEIGHT;
    rows.scrollTop = Math.min(top, Math.max(rows.scrollTop, top + ROW_HEIGHT - rows.clientHeight));
    paint();
    choose(item);
  }

  function show(others) {
    items = others;
    rows.scrollTop = 0;
    paint();
  }

  rows.onscroll = paint;
  rows.onkeydown = (event) => {
    const next = items[items.indexOf(chosen) + { ArrowDown: 1, ArrowUp: -1 }[event.key]];
    if (next === undefined) return;
    event.preventDefault();
    select(next);
  };
  paint();
  const head = lay(
    h(
      ".head",
      Object.keys(columns).map((name) => h("span", name)),
    ),
  );
  return Object.assign(h(".list", head, rows), { select, show });
}
