const PAGE = 60, CONCEPT_PAGE = 12;
const data = (id) => JSON.parse(byId(id).textContent);
const { words, known, strongest, photos, folder } = data("tables");
const learned = new Set(known), plain = words.map((word) => word.replace(/^NOT /, ""));
const rows = data("rows").slice(0, -1).map(([path, label, truth, probability, unknown, photo, concepts, bases, terms]) => (
  { path, label, truth, probability, unknown, photo, concepts, bases, terms, wrong: truth >= 0 && truth !== label }
));
const ordered = rows.filter((row) => row.wrong).concat(rows.filter((row) => !row.wrong));

// One scale for all bars, so that lengths compare between photos too.
let low = 0, high = 1e-9;
const classes = new Set(), reasons = new Set();
for (const row of rows) {
  classes.add(row.label).add(row.truth);
  row.concepts.forEach((concept, rank) => {
    reasons.add(plain[concept]);
    low = Math.min(low, row.terms[3 + rank]);
    high = Math.max(high, row.terms[3 + rank]);
  });
}
classes.delete(-1);

function picture(row) {
  if (row.photo < 0) return null;
  const src = folder ? `${folder}/${Math.floor(row.photo / 1000)}/${row.photo}.jpg` : photos[row.photo];
  return make("img", { loading: "lazy", src, alt: `The image labelled ${words[row.label]}` });
}

function card(row) {
  const [logit, bias, remainder, ...contributions] = row.terms, truth = words[row.truth];
  const alert = (text) => make("p", { className: "alert" }, text);
  return make("article", { className: row.wrong ? "card wrong" : "card" }, picture(row), make("div", {},
    make("h3", {}, words[row.label], " ", make("span", {}, percent(row.probability))),
    row.wrong ? alert(`Should be ${truth}${learned.has(truth) ? "" : ", a class that the model lacks"}`) : null,
    row.unknown ? alert("Unknown: unlike every class learned") : null,
    bars(row.concepts.map((concept, rank) => [words[concept], contributions[rank], words[row.bases[rank]]]), low, high),
    sumLine(remainder, bias, logit, "logit"),
    make("p", { className: "soft path" }, row.path),
  ));
}

// Returns the function that gives the list in `section` its items.
function pager(section, size, draw) {
  const [list, state, back, next] = [".list", ".state", ".back", ".next"].map((part) => section.querySelector(part));
  let items = [], start = 0;
  const show = (first) => {
    start = first;
    const shown = items.slice(start, start + size);
    list.replaceChildren(...shown.map(draw));
    state.textContent = items.length ? `${start + 1} to ${start + shown.length} of ${items.length}` : "None";
    back.disabled = start === 0;
    next.disabled = start + size >= items.length;
  };
  back.onclick = () => show(start - size);
  next.onclick = () => show(start + size);
  return (chosen) => { items = chosen; show(0); };
}

const showImages = pager(byId("images"), PAGE, card);
const showConcepts = pager(byId("concepts"), CONCEPT_PAGE, ([concept, basis, best]) => make("div", { className: "card" },
  make("h3", {}, concept, " ", basisTag(basis)),
  make("div", { className: "strip" }, ...best.map(([number, score]) => make("figure", { title: rows[number].path },
    picture(rows[number]),
    make("figcaption", {}, `${signed(score)} ${rows[number].photo < 0 ? rows[number].path : words[rows[number].label]}`),
  ))),
));

function filter() {
  const [wrong, unsure, unknown] = ["wrong", "unsure", "unknown"].map((id) => byId(id).checked);
  const [name, label, concept] = ["class", "label", "concept"].map((id) => byId(id).value);
  const below = byId("below").value / 100;
  showImages(ordered.filter((row) => (
    (!wrong || row.wrong) && (!unsure || row.probability < below) && (!unknown || row.unknown)
    && (!name || words[row.truth < 0 ? row.label : row.truth] === name) && (!label || words[row.label] === label)
    && (!concept || row.concepts.some((own) => plain[own] === concept))
  )));
  showConcepts(strongest.filter(([text]) => !concept || text === concept));
}

showLegend(strongest.map(([, basis]) => basis));
const names = [...classes].map((word) => words[word]).sort();
fillChoices(byId("class"), names);
fillChoices(byId("label"), names);
fillChoices(byId("concept"), [...new Set([...reasons, ...strongest.map(([text]) => text)])].sort());
byId("filters").oninput = filter;
byId("filters").onsubmit = (event) => event.preventDefault();
byId("filters").onreset = () => setTimeout(filter);
for (const button of document.querySelectorAll("button[data-truth]")) {
  button.onclick = () => {
    byId("filters").reset();
    byId("class").value = button.dataset.truth;
    byId("label").value = button.dataset.label;
    filter();
    byId("class").focus();
  };
}
filter();
if (byId("skipped")) {
  pager(byId("skipped"), PAGE, ([path, error]) => make("li", {}, `${path}: ${error}`))(data("failures").slice(0, -1));
}
