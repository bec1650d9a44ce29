const TOP = 8, SLIDERS_EACH = 4;
let model = null, photo = null, scores = null, overrides = new Map();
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

async function loadModel(task) {
  [model] = await ask(task ? `model?task=${task}` : "model");
  const classes = model.classes.filter((_, id) => !model.retired.includes(id)), made = model.provenance;
  choose("task", model.tasks.map(String), String(made.task));
  choose("class", classes, byId("class").value);
  choose("another", [...new Set(model.concepts)].sort());
  byId("about").textContent = `${classes.length} classes, ${model.concepts.length} concepts. Strategy ${made.strategy}, `
    + `backbone ${made.backbone}, on ${model.provider}. Model ${model.sha256.slice(0, 12)}.`;
  showClass();
}

function showClass() {
  const weights = Object.entries(model.class_concepts[byId("class").value]);
  byId("weights").replaceChildren(bars(weights.sort((first, second) => second[1] - first[1])));
}

function showAnswer(answer) {
  const terms = (part) => bars(part.concepts.map((reason) => [reason.name, reason.contribution]));
  const { before, contrast } = answer;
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

function addSlider(name) {
  const existing = [...byId("sliders").querySelectorAll("input")].find((input) => input.name === name);
  if (existing) return existing;
  const id = model.concepts.indexOf(name), score = scores.concept_scores[id];
  const reach = Math.max(1, model.head.present[id] - model.head.absent[id]);
  const min = Math.floor(Math.min(score, model.head.absent[id]) - reach);
  const max = Math.ceil(Math.max(score, model.head.present[id]) + reach);
  const input = make("input", { type: "range", name, min, max, step: 0.1, value: score });
  const shown = make("span", {}, signed(score));
  input.oninput = guarded(() => {
    overrides.set(name, input.valueAsNumber);
    shown.textContent = `${signed(input.valueAsNumber)} (was ${signed(score)})`;
    shown.className = "moved";
    return explain();
  });
  byId("sliders").append(make("label", {}, name, shown, input));
  return input;
}

function startOver() {
  overrides = new Map();
  turn += 1;
  showAnswer(scores);
  byId("sliders").replaceChildren();
  for (const label of [scores.label, scores.contrast?.label].filter(Boolean)) {
    const weights = Object.entries(model.class_concepts[label]).sort((first, second) => second[1] - first[1]);
    const names = label === scores.label ? scores.concepts.map((reason) => reason.name) : weights.map(([name]) => name);
    names.slice(0, SLIDERS_EACH).forEach((name) => addSlider(model.concepts.includes(name) ? name : name.slice(4)));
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
  const question = {
    task: model.provenance.task, model_sha256: model.sha256, concept_scores: scores.concept_scores,
    unknown: scores.unknown, overrides: Object.fromEntries(overrides), top: TOP, contrast: true,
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
