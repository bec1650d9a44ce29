const TOP = 8, SLIDERS_EACH = 4;
let model = null, photo = null, scores = null, shifts = new Map();
let turn = 0; // Answers may come back out of order; only the latest question's is shown.

async function ask(route, options = {}) {
  const key = byId("key").value;
  const reply = await fetch(route, { ...options, headers: { ...options.headers, ...(key && { "X-API-Key": key }) } });
  const body = await reply.json();
  byId("unlock").hidden = reply.status !== 401;
  if (!reply.ok) throw Object.assign(new Error(body.error), { status: reply.status });
  return [body, reply.headers.get("X-Model-SHA256")];
}

const guarded = (action) => async (event) => {
  try {
    byId("problem").textContent = "";
    await action(event);
  } catch (error) {
    byId("problem").textContent = error.message;
  }
};

function choose(id, names, wanted) {
  byId(id).replaceChildren();
  fillChoices(byId(id), names);
  if (names.includes(wanted)) byId(id).value = wanted;
}

// A class's concepts by id, with their weights, heaviest first. A phrase may have several ids, so names will not do.
function weightsOf(name) {
  const label = model.classes.findIndex((own, id) => own === name && !model.retired.includes(id));
  const weights = model.head.concept_ids[label].map((id, rank) => [id, model.head.weights[label][rank]]);
  return weights.sort((first, second) => second[1] - first[1]);
}

const usedIds = () => [...new Set(model.head.concept_ids.flat())];

async function loadModel(task) {
  [model] = await ask(task ? `model?task=${task}` : "model");
  const classes = model.classes.filter((_, id) => !model.retired.includes(id)), made = model.provenance;
  choose("task", model.tasks.map(String), String(made.task));
  choose("class", classes, byId("class").value);
  const phrases = [...new Set(model.concepts)].sort();
  choose("another", phrases);
  showLegend(usedIds().map((id) => model.concept_bases[id]));
  byId("about").textContent = `${classes.length} classes, ${phrases.length} concepts. Strategy ${made.strategy}, `
    + `backbone ${made.backbone}, on ${model.provider}. Model ${model.sha256.slice(0, 12)}.`;
  showClass();
}

function showClass() {
  const terms = new Map(); // Weights of one phrase with one basis are shown as their sum.
  for (const [id, weight] of weightsOf(byId("class").value)) {
    const name = model.concepts[id], basis = model.concept_bases[id], key = `${basis} ${name}`;
    terms.set(key, [name, weight + (terms.get(key)?.[1] ?? 0), basis]);
  }
  byId("weights").replaceChildren(bars([...terms.values()].sort((first, second) => second[1] - first[1])));
}

function showAnswer(answer) {
  const terms = (part) => bars(part.concepts.map((reason) => [reason.name, reason.contribution, reason.basis]));
  const { contrast } = answer, before = shifts.size ? scores : null;
  byId("verdict").replaceChildren(answer.label, " ", make("span", {}, percent(answer.probability)));
  byId("before").textContent = before ? `Without your changes: ${before.label}, ${percent(before.probability)}` : "";
  byId("unknown").textContent = answer.unknown ? "Unknown: unlike every class learned" : "";
  byId("reasons").replaceChildren(terms(answer), sumLine(answer.remainder, answer.bias, answer.logit, "logit"));
  byId("rival").replaceChildren(...(contrast ? [
    make("h3", {}, `Runner-up: ${contrast.label} `, make("span", {}, percent(contrast.probability))),
    make("p", { className: "soft" }, `What puts ${answer.label} ahead of it:`),
    terms(contrast),
    sumLine(contrast.remainder, contrast.bias, contrast.margin, "lead"),
  ] : []));
  byId("answer").hidden = byId("whatif").hidden = false;
}

// The id whose score a phrase's slider shows: the label's, else the runner-up's, else the newest that has a weight.
function sliderId(name) {
  const own = [scores.label, scores.contrast?.label].filter(Boolean).flatMap(weightsOf).map(([id]) => id);
  const ids = [...own, ...usedIds().sort((first, second) => second - first)];
  return ids.find((id) => model.concepts[id] === name) ?? model.concepts.lastIndexOf(name);
}

function addSlider(name) {
  const existing = [...byId("sliders").querySelectorAll("input")].find((input) => input.name === name);
  if (existing) return existing;
  const id = sliderId(name), score = scores.concept_scores[id];
  const reach = Math.max(1, model.head.present[id] - model.head.absent[id]);
  const min = Math.floor(Math.min(score, model.head.absent[id]) - reach);
  const max = Math.ceil(Math.max(score, model.head.present[id]) + reach);
  const input = make("input", { type: "range", name, min, max, step: 0.1, value: score });
  const shown = make("span", {}, signed(score));
  input.oninput = guarded(() => {
    shifts.set(name, input.valueAsNumber - score);
    shown.textContent = `${signed(input.valueAsNumber)} (was ${signed(score)})`;
    shown.className = "moved";
    return explain();
  });
  byId("sliders").append(make("label", {}, name, shown, input));
  return input;
}

function startOver() {
  shifts = new Map();
  turn += 1;
  showAnswer(scores);
  byId("sliders").replaceChildren();
  for (const label of [scores.label, scores.contrast?.label].filter(Boolean)) {
    const names = label === scores.label
      ? scores.concepts.map(({ name }) => (model.concepts.includes(name) ? name : name.replace(/^NOT /, "")))
      : weightsOf(label).map(([id]) => model.concepts[id]);
    [...new Set(names)].slice(0, SLIDERS_EACH).forEach(addSlider);
  }
}

async function predict() {
  if (!photo) return;
  const mine = ++turn, task = byId("task").value;
  byId("answer").hidden = byId("whatif").hidden = true; // The last photo's reasons must not stand beside this one.
  const route = `predict?task=${task}&top=${TOP}&contrast=true&scores=true`;
  const [[answer], sha256] = await ask(route, { method: "POST", body: photo });
  if (sha256 !== model.sha256) await loadModel(task);
  if (mine !== turn) return;
  scores = answer;
  startOver();
}

async function explain() {
  const mine = ++turn;
  // A phrase's several scores differ. Each moves as far as its slider, since setting them alike would be a jump.
  const moved = scores.concept_scores.map((score, id) => score + (shifts.get(model.concepts[id]) ?? 0));
  const question = {
    task: model.provenance.task, model_sha256: model.sha256, concept_scores: moved,
    unknown: scores.unknown, top: TOP, contrast: true,
  };
  try {
    const headers = { "Content-Type": "application/json" };
    const [answer] = await ask("explain", { method: "POST", headers, body: JSON.stringify(question) });
    if (mine === turn) showAnswer(answer);
  } catch (error) {
    if (error.status !== 409) throw error;
    await predict(); // The model has been replaced since.
  }
}

function usePhoto(file) {
  if (!file) return;
  photo = file;
  URL.revokeObjectURL(byId("photo").src);
  Object.assign(byId("photo"), { src: URL.createObjectURL(file), hidden: false });
  return predict();
}

const switchTo = (task) => loadModel(task).then(predict);
byId("photo").onerror = () => { byId("photo").hidden = true; }; // Browsers show fewer formats than the server reads.
byId("file").onchange = guarded((event) => usePhoto(event.target.files[0]));
byId("task").onchange = guarded(() => switchTo(byId("task").value));
byId("class").onchange = showClass;
byId("add").onclick = () => addSlider(byId("another").value).focus();
byId("reset").onclick = startOver;
byId("unlock").onsubmit = guarded((event) => { event.preventDefault(); return switchTo(); });
document.ondragover = (event) => { event.preventDefault(); byId("drop").classList.add("over"); };
document.ondragleave = () => byId("drop").classList.remove("over");
document.ondrop = guarded((event) => {
  event.preventDefault();
  byId("drop").classList.remove("over");
  return usePhoto(event.dataTransfer.files[0]);
});
guarded(() => loadModel())();
