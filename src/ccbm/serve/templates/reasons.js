"use strict";
// Names come from users' data, so they only ever enter the page as text nodes.
const byId = (id) => document.getElementById(id);
const signed = (value) => (value < 0 ? "" : "+") + value.toFixed(2);
const percent = (share) => (share > 0.995 ? ">99" : share < 0.005 ? "<1" : (100 * share).toFixed(0)) + "%";

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child !== null));
  return element;
}

const basisTag = (basis) => document.querySelector(`#legend .${basis}`).cloneNode(true);

function showLegend(bases) {
  for (const entry of byId("legend").children) entry.hidden = !bases.includes(entry.dataset.basis);
}

// Each of `terms` is a name, a value and a basis. Tables that share `low` and `high` can be compared.
function bars(terms, low, high) {
  low = terms.reduce((least, [, value]) => Math.min(least, value), low ?? 0);
  const span = terms.reduce((most, [, value]) => Math.max(most, value), high ?? 1e-9) - low;
  const rows = terms.map(([name, value, basis]) => {
    const bar = make("div", { className: value < 0 ? "bar against" : "bar" });
    bar.style.marginLeft = `${(100 * (Math.min(value, 0) - low)) / span}%`;
    bar.style.width = `${(100 * Math.abs(value)) / span}%`;
    const cells = [make("td", { className: "track" }, bar), make("td", { className: "value" }, signed(value))];
    return make("tr", {}, make("th", { scope: "row" }, name, " ", basisTag(basis)), ...cells);
  });
  const table = make("table");
  rows.forEach((row) => table.append(row));
  return table;
}

function sumLine(remainder, bias, total, name) {
  const text = `Other concepts ${signed(remainder)}, bias ${signed(bias)}: ${name} ${total.toFixed(2)}`;
  return make("p", { className: "soft" }, text);
}

function fillChoices(select, names) {
  names.forEach((name) => select.append(make("option", { value: name }, name)));
}
