"use strict";
// The components that show a photo, its answer and the reasons. They hold no state: a page keeps its own in one object,
// and draws from it after each change. Names come from users' data, so they only ever enter a page as text nodes.
//
// An answer is {label, probability, unknown, logit, bias, terms, rival, truth}. `rival` is {label, probability} or null,
// and `truth` is {label, learned} where the answer is known to differ from it.
// A term is {id, phrase, basis, value, lead, low, place}. It adds `value` to the label's logit, and `lead` to the label's
// lead over the rival. It is `low` if the image shows less of the concept than the classes do on average.
// A place is {x, y, map, box}, as the server's `where`: the peak, and rows of numbers that cover the box of the photo.
const SURE = 0.9, UNSURE = 0.7, MOST_AGAINST = 3, MOST_DIFFERENCES = 3;

const byId = (id) => document.getElementById(id);
const signed = (value) => (value < 0 ? "" : "+") + value.toFixed(2);
const percent = (share) => (share > 0.995 ? ">99" : share < 0.005 ? "<1" : (100 * share).toFixed(0)) + "%";
const soft = (...text) => make("p", { className: "soft" }, ...text);
const pill = (tone, text) => make("span", { className: `pill ${tone}` }, text);
const options = (names) => names.map((name) => make("option", { value: name }, name));
const present = (children) => children.filter(Boolean);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...present(children));
  return element;
}

// Gives `element` the children that `build` returns, unless it already shows these `inputs`. What has not changed so
// keeps the focus, and the finger that is on it.
const drawnFrom = new WeakMap();
function fill(element, inputs, build) {
  if (drawnFrom.get(element)?.every((input, index) => input === inputs[index])) return;
  drawnFrom.set(element, inputs);
  element.replaceChildren(...present(build()));
}

const write = (element, text) => fill(element, [text], () => [text]);

// What a reason rests on

const legendEntry = (basis) => byId("legend").querySelector(`[data-basis=${basis}]`);
const basisTag = (basis) => legendEntry(basis).querySelector(".basis").cloneNode(true);

function showLegend(bases) {
  for (const entry of byId("legend").children) entry.hidden = !bases.includes(entry.dataset.basis);
}

// Photos and places

// `missing` is shown if the browser cannot show the file, for it knows fewer formats than the model does.
function photo(src, alt, missing = "This photo cannot be shown here.") {
  const box = make("div", { className: "photo" }), image = make("img", { alt, loading: "lazy" });
  const frame = make("div", { className: "frame" }, image);
  image.onload = () => frame.style.setProperty("--ratio", image.naturalWidth / image.naturalHeight);
  image.onerror = () => box.replaceChildren(soft(missing));
  image.src = src;
  box.append(frame);
  return box;
}

// A veil that darkens the photo where the map is weak, with a line round the rest.
function veil({ map, box: [left, top, right, bottom] }, size) {
  const values = map.flat(), least = Math.min(...values), span = Math.max(...values) - least || 1;
  const grid = make("canvas", { width: map[0].length, height: map.length }), cells = new ImageData(grid.width, grid.height);
  values.forEach((value, cell) => cells.data.set([(255 * (value - least)) / span, 0, 0, 255], 4 * cell));
  grid.getContext("2d").putImageData(cells, 0, 0);
  const canvas = make("canvas", { width: size, height: size }), context = canvas.getContext("2d", { willReadFrequently: true });
  context.imageSmoothingQuality = "high";
  context.drawImage(grid, left * size, top * size, (right - left) * size, (bottom - top) * size);
  const pixels = context.getImageData(0, 0, size, size), { data } = pixels, edge = 0.6 * 255;
  const strength = Uint8Array.from({ length: size * size }, (_, pixel) => data[4 * pixel]);
  strength.forEach((own, pixel) => {
    const x = pixel % size, at = (dx, dy) => strength[pixel + dy * size + (x + dx >= 0 && x + dx < size ? dx : 0)] ?? own;
    const slope = Math.hypot(at(2, 0) - at(-2, 0), at(0, 2) - at(0, -2)) / 4 || 1e-3;
    const line = Math.max(0, 1 - Math.abs(own - edge + 0.5) / slope / 1.3), dark = own < edge ? 0.66 - (0.26 * own) / edge : 0;
    const opacity = line + dark * (1 - line), gold = line / (opacity || 1);
    [data[4 * pixel], data[4 * pixel + 1], data[4 * pixel + 2], data[4 * pixel + 3]] = [255 * gold, 207 * gold, 64 * gold, 255 * opacity];
  });
  context.putImageData(pixels, 0, 0);
  return canvas;
}

// Lights `place` on the photo within `parent`, or nothing. `size` is the veil's, in pixels.
function lightPlace(parent, place, size) {
  const frame = parent.querySelector(".frame");
  if (!frame) return;
  fill(frame.querySelector(".place") ?? frame.appendChild(make("div", { className: "place" })), [place], () => {
    if (!place) return [];
    const peak = make("span", { className: "peak" });
    Object.assign(peak.style, { left: `${100 * place.x}%`, top: `${100 * place.y}%` });
    return [veil(place, size), peak];
  });
}

const placeOf = (term) => (term && !term.low && term.place) || null; // What is missing from a photo is nowhere in it.

function placeInWords({ x, y }) {
  const third = (share, words) => words[Math.min(2, Math.floor(3 * share))];
  return `${third(y, ["top", "", "bottom"])} ${third(x, ["left", "", "right"])}`.trim() || "middle";
}

// Reasons

// The terms that speak for the label, against it, and for it rather than the rival, each the weightiest first.
function sortTerms({ terms, rival }, most) {
  const first = (weight, count) => terms.filter((term) => weight(term) > 0).sort((a, b) => weight(b) - weight(a)).slice(0, count);
  return {
    pro: first((term) => term.value, most),
    contra: first((term) => -term.value, MOST_AGAINST),
    differences: rival ? first((term) => term.lead, MOST_DIFFERENCES) : [],
  };
}

const termName = (term, value) => (term.low ? (value < 0 ? "too little: " : "NOT ") : "") + term.phrase;

// One bar for each term, of which `scale` would fill the track. With `point`, each is a button that calls it when it is
// pointed at, tapped or focused; with `href`, a link as well.
function reasonList(terms, scale, { measure = "value", note, point, href } = {}) {
  return make("ul", { className: "reasons" }, ...terms.map((term) => {
    const value = term[measure], bar = make("span", { className: value < 0 ? "bar against" : "bar" });
    bar.style.width = `${(100 * Math.abs(value)) / scale}%`;
    const reason = make(href ? "a" : point ? "button" : "div", { className: "reason", ...(href && { href: href(term) }) },
      make("span", { className: "name" }, termName(term, value)),
      make("span", {}, bar),
      make("span", { className: "value" }, signed(value)),
      make("span", { className: "note" }, basisTag(term.basis), note?.(term) && ` · ${note(term)}`),
    );
    reason.dataset.concept = term.id;
    // A pointer that rests while the page scrolls or is redrawn under it has not pointed at anything.
    if (point) reason.onmousemove = reason.onfocus = reason.onclick = () => point(term.id);
    return make("li", {}, reason);
  }));
}

const largest = (values) => Math.max(1e-9, ...values.map(Math.abs));

function markReason(parent, id) {
  for (const reason of parent.querySelectorAll(".reason")) reason.ariaCurrent = reason.dataset.concept === String(id) ? "true" : null;
}

// The term with this id, else the first that has a place.
const litTerm = (terms, id) => terms.find((term) => term.id === id) ?? terms.find(placeOf);

// Answers

function certainty({ probability, unknown }) {
  if (unknown) return ["bad", "A guess"];
  return probability >= SURE ? ["good", "Sure"] : probability >= UNSURE ? ["caution", "Fairly sure"] : ["bad", "Unsure"];
}

function answerMarks(answer) {
  const [tone, words] = certainty(answer), { truth } = answer;
  return [
    pill(truth ? "plain" : tone, `${words}, ${percent(answer.probability)}`),
    answer.unknown && pill("bad", "Unlike anything it learned"),
    truth && (truth.learned ? pill("bad", `Should be ${truth.label}`) : pill("caution", `Really ${truth.label}, which it never learned`)),
  ];
}

function trustNotes(answer, reasons, classCount) {
  const note = (tone, lead, text) => make("li", { className: tone }, make("strong", {}, lead), " ", text);
  const [tone, words] = certainty(answer), { label, rival, truth } = answer;
  const odds = `It gives ${label} ${percent(answer.probability)}${rival ? `, and ${rival.label} ${percent(rival.probability)}` : ""}.`;
  const bases = [...byId("legend").children].map((entry) => entry.dataset.basis).map((basis) => {
    const count = reasons.filter((term) => term.basis === basis).length;
    const which = count < reasons.length ? `${count} of ${reasons.length} reasons` : count > 1 ? "The reasons" : "The reason";
    const meaning = legendEntry(basis).querySelector("dd").textContent;
    const advice = basis === "words" ? " Look whether the photo really shows what is named." : "";
    return count && note(basis === "words" ? "caution" : "good", `${which}: ${basisTag(basis).textContent}.`, meaning + advice);
  });
  return [
    truth && note("bad", "Its label differs.", `The data says that this is ${truth.label}.`),
    answer.unknown
      ? note("bad", "Do not rely on it.", `The photo is unlike anything the model learned, and ${label} is only the nearest class.`)
      : note(truth ? "plain" : tone, `${words}.`, odds),
    ...bases,
    note("plain", `It knows ${classCount} ${classCount > 1 ? "classes" : "class"},`, "and names one of them whatever it is shown."),
  ];
}

function caption(term, unmapped) {
  if (!term) return [unmapped];
  const phrase = make("strong", {}, `“${term.phrase}”`);
  if (term.low) return ["The model finds little of ", phrase, " here, so there is no place to light."];
  if (!term.place) return unmapped ? [unmapped] : ["There is no map for ", phrase, "."];
  return ["Where the model sees ", phrase, `: most at the ${placeInWords(term.place)}.`];
}

// Draws the markup of components.html's viewer. `answer` is null while there is none, and `heading` stands for it.
// `lit` is a term's id, and `unmapped` says why no term has a place, if none can.
function drawViewer({ src, missing, answer, heading, before, most, classCount, lit, lighting, unmapped, point }) {
  const { pro, contra, differences } = answer ? sortTerms(answer, most) : { pro: [], contra: [], differences: [] };
  const term = litTerm([...pro, ...contra, ...differences], lit);
  byId("view").hidden = !src;
  fill(byId("photo"), [src], () => [src && photo(src, "The photo in question", missing)]);
  lightPlace(byId("photo"), lighting ? placeOf(term) : null, 480);
  fill(byId("caption"), [term, answer], () => (answer ? caption(term, unmapped) : []));
  byId("lighting").checked = lighting;
  byId("switch").hidden = !answer?.terms.some(placeOf);
  write(byId("verdict"), answer?.label ?? heading);
  byId("headline").hidden = !answer && !heading;
  fill(byId("marks"), [answer, before], () => (answer ? [
    ...answerMarks(answer),
    before ? make("span", { id: "before", className: "pill plain" }, `Without your changes: ${before.label}, ${percent(before.probability)}`)
      : pro.some(({ basis }) => basis === "words") && pill("caution", "Reasons unchecked"),
  ] : []));
  byId("answer").hidden = byId("trust").hidden = !answer;
  if (!answer) return;

  const { label, rival } = answer, title = (text) => make("h2", {}, text);
  const scale = largest([...pro, ...contra].map(({ value }) => value).concat(differences.map(({ lead }) => lead)));
  const apart = ({ value, lead }) => rival && (lead > value / 2 ? `sets it apart from ${rival.label}` : `fits ${rival.label} too`);
  fill(byId("reasons"), [answer], () => [
    title(`Why ${label}`),
    pro.length ? reasonList(pro, scale, { note: apart, point }) : soft("Nothing in the photo speaks for it. The other classes fit even less."),
  ]);
  byId("against").hidden = !contra.length;
  fill(byId("against"), [answer], () => [title("What speaks against it"), reasonList(contra, scale, { point })]);
  byId("rival").hidden = !rival;
  fill(byId("rival"), [answer], () => (rival ? [
    title(`Why not ${rival.label}`),
    soft(`${answer.truth?.learned ? "The right answer" : "Runner-up"}, at ${percent(rival.probability)}. ${differences.length ? `These put ${label} ahead:` : `${label} leads by its bias alone.`}`),
    reasonList(differences, scale, { measure: "lead", point }),
  ] : []));
  const sum = (terms) => terms.reduce((total, { value }) => total + value, 0), rest = answer.logit - answer.bias - sum(pro) - sum(contra);
  write(byId("sum"), `For ${signed(sum(pro))}, against ${signed(sum(contra))}, other concepts ${signed(rest)} and the class's bias `
    + `${signed(answer.bias)} make its score (logit) of ${answer.logit.toFixed(2)}. The class with the highest score is the answer. `
    + "“NOT” marks a concept that counts because the photo shows little of it. A map shows where the model sees the words, and is no exact split of a bar.");
  fill(byId("trust").querySelector("ul"), [answer], () => trustNotes(answer, pro, classCount));
  markReason(byId("answer"), term?.id);
}
