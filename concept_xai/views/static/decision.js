// One photo's decision: the prediction, the concepts that made it, where each was read, and a switch on each.
import {counted, el, fill, named, percent, range, ranked, signed, sum} from "./dom.js";
import {dot, mapOverlay, pins, tile, whole} from "./photos.js";
import {softmax} from "./prediction.js";

function label(prediction, concept) {
  const {changes, concepts, placed} = prediction.model, fixed = new Map(changes), name = named(concepts[concept]);
  const value = fixed.has(concept) ? fixed.get(concept) : prediction.settled().get(concept) ?? undefined;
  const absent = value === undefined ? prediction.scores[concept] < 0 : value !== null && value < 0.5;
  const follows = !prediction.changes.has(concept) && (value !== undefined || prediction.siblings(concept).some(k => fixed.has(k)));
  const global = !placed[concept] && placed.includes(true) && !concepts[concept].startsWith("global ");
  const remark = follows ? " (follows)" : global ? " (global)" : value === undefined && prediction.unseen(concept) && " (not seen)";
  const note = fixed.has(concept) ? (value === null ? " (removed)" : " (set)") : remark;
  return [absent && el("em", {}, "not: "), name, note && el("em", {}, note)];
}
function mapCaption(prediction, concept) {
  if (!prediction.model.placed[concept]) return "It has no place in the image.";
  if (prediction.model.findings[concept]) {
    const places = new Map(prediction.photo.regions).get(concept);
    return places ? `Outlined: ${places} of the photo.` : "It was found nowhere.";
  }
  if (prediction.unseen(concept)) return "Its part was not seen, so it gives no evidence.";
  if (!prediction.photo.mapped.includes(concept)) return "It adds too little here for this page to hold its map.";
  return Number.isNaN(prediction.peak(concept)[0]) ? "Its map is flat." : "Read where the photo is lit, most at the dot.";
}
function mapLayers(prediction, concept, map, size) {
  const {columns, findings} = prediction.model, finding = findings[concept];
  return map && [mapOverlay(map, size, {columns, finding}), !finding && dot(prediction.peak(concept))];
}
// Every region of every finding that has not been switched off or denied, and a key to their colours.
async function outlines(prediction) {
  const {columns, colours, concepts} = prediction.model, colourOf = k => colours[k % colours.length];
  const found = prediction.photo.regions.filter(([k]) => prediction.changes.get(k) ?? !prediction.changes.has(k));
  const maps = await Promise.all(found.map(([k]) => prediction.map(k)));
  return {
    layers: found.map(([k], i) => maps[i] && mapOverlay(maps[i], 448, {columns, finding: true, colour: colourOf(k)})),
    key: found.map(([k, places]) => el("small.key", {style: `--colour: ${colourOf(k)}`}, named(concepts[k]),
      `: ${places} of the photo`, prediction.scores[k] < 0 && ", too little to count as present")),
  };
}
export function mapTile(prediction, concept, zoom = false) {  // with `zoom`, a small part is shown at twice the size
  const layer = el("span"), node = tile(prediction.photo, layer), peak = prediction.peak(concept);
  prediction.map(concept).then(map => {
    fill(layer, mapLayers(prediction, concept, map, 200));
    if (!zoom || !map || Number.isNaN(peak[0]) || map.filter(level => level > 64).length > map.length / 16) return;
    const [x, y] = peak.map(share => -100 * Math.min(Math.max(2 * share - 0.5, 0), 1));
    fill(node, el("span.zoom", {style: `left: ${x}%; top: ${y}%`}, [...node.children]));
  });
  return node;
}
function picture(prediction, pointing) {
  const view = el("div.view"), caption = el("p.caption"), tiles = el("div.strip"), badge = el("b.badge.cut");
  const stage = el("div.stage", pointing(), whole(prediction.photo, view), badge);
  let topConcepts = [], lit;
  async function showMap(concept) {
    lit = concept;
    const map = await prediction.map(concept), rest = concept === undefined;
    const {findings} = prediction.model, {layers, key} = await outlines(prediction);
    if (lit !== concept) return;  // the pointer has moved on
    if (rest) fill(view, layers, pins(topConcepts.map(k => findings[k] ? [NaN, NaN] : prediction.peak(k)), 0.05));
    else fill(view, mapLayers(prediction, concept, map, 448));
    const title = !findings.includes(true) ? "Where the top concepts were read" : key.length ? "What was found" : "Nothing was found";
    fill(caption, el("b.cut", {}, rest ? title : label(prediction, concept)),
      el("small.cut", {}, rest ? "Point at a concept, or tap it, for its map." : mapCaption(prediction, concept)), key);
  }
  function showTiles(concepts) {
    topConcepts = concepts;
    fill(tiles, concepts.map((k, place) => el("button.bare", pointing(k),
      mapTile(prediction, k), el("small", {}, el("b", {}, `${place + 1} `), label(prediction, k)))));
  }
  caption.hidden = !prediction.photo.mapped.length;
  return {node: el("div.picture", {}, stage, caption, tiles), showMap, showTiles, badge};
}

// The runners-up are buttons: choosing one asks why the prediction rather than that class.
function ranking(prediction, badge, compare) {
  const {classes} = prediction.model, logits = classes.map((_, cls) => prediction.logit(cls)), probabilities = softmax(logits);
  const order = ranked(range(classes.length), cls => logits[cls]), [best] = order;
  const was = `without your changes: ${classes[prediction.best]}, ${percent(prediction.probability, 1)}`;
  const row = cls => el("button.bare.rival", {"data-logit": logits[cls], onclick: () => compare(best, cls)},
    el("span.cut", {}, named(classes[cls])),
    el("span.track", {}, el("i", {style: `width: ${100 * probabilities[cls]}%`})),
    el("span", {}, percent(probabilities[cls], 1)), el("small", {title: "logit"}, signed(logits[cls])));
  fill(badge, prediction.changes.size > 0 && `${percent(probabilities[best], 1)} ${classes[best]}`);
  return [
    el("h2", {role: "status"}, named(classes[best]), " ", el("em", {}, percent(probabilities[best], 1))),
    prediction.changes.size ? el("small.cut.changed", {}, was) : el("small.cut", {}, named(prediction.photo.name)),
    prediction.photo.unfamiliar && el("p.unfamiliar", {}, el("b", {}, "Unfamiliar. "),
      "This photo is unlike the training photos, so the prediction may mean nothing."),
    el("div.rivals", {}, order.slice(0, 4).map(row)),
  ];
}

function controls(prediction, concept, change) {
  const name = prediction.model.concepts[concept], presence = percent(prediction.presence[concept]);
  const on = el("input", {type: "checkbox", role: "switch", "aria-label": name,
    onchange: () => change(concept, on.checked ? undefined : null)});
  const options = [[presence, ""], ["yes", "true"], ["no", "false"]].map(([t, value]) => el("option", {value}, t));
  const menu = !prediction.model.settings ? el("small", {}, presence) : el("select", {"aria-label": `Is there: ${name}`,
    onchange: () => change(concept, menu.value ? menu.value === "true" : undefined)}, options);
  const update = value => { on.checked = value !== null; menu.value = String(value ?? ""); };
  return {on, menu, update};
}
export function bar(value, [low, high], kind = value < 0 ? "against" : "for") {
  const place = x => (Math.min(Math.max(x, low), high) - low) / (high - low), ends = [place(0), place(value)];
  const style = `left: ${100 * Math.min(...ends)}%; width: ${100 * Math.abs(ends[1] - ends[0])}%`;
  return el(`i.${kind}${value > high ? ".beyond" : value < low ? ".below" : ""}`, {style});
}
function term(cells, bars, value, attributes = {}) {
  const node = el("div.term", attributes, cells, el("span.track"), el("span.value"));
  node.update = () => {
    fill(node.querySelector(".track"), bars());
    node.dataset.value = value();
    fill(node.lastChild, signed(value()));
  };
  return node;
}
function conceptTerm(prediction, concept, weigh, scale, {change, pointing}) {
  const {on, menu, update} = controls(prediction, concept, change), name = el("span.name");
  const changed = () => prediction.settled().has(concept), value = () => weigh(concept, prediction.settled().get(concept));
  const node = term([on, name, menu], () => {
    update(prediction.changes.get(concept));
    fill(name, label(prediction, concept));
    node.classList.toggle("changed", changed());
    return [changed() && bar(weigh(concept), scale, "ghost"), bar(value(), scale)];
  }, value, {"data-concept": concept, ...pointing(concept)});
  return node;
}

// The twelve largest concepts get a row, and so does every changed one. The rest, the residual and the bias follow, so
// the column adds up to the logit or to the lead over a rival. Rows keep their order while switches change.
function termRows(prediction, {cls, rival, all}, actions) {
  const {concepts, bias} = prediction.model, lead = of => of(cls) - (rival < 0 ? 0 : of(rival));
  const weigh = (concept, value) => lead(c => prediction.term(concept, c, value));
  const bySize = ranked(range(concepts.length), k => Math.abs(weigh(k)));
  const shown = ranked(bySize.filter((k, rank) => all || rank < 12 || prediction.changes.has(k)), k => weigh(k));
  const others = all ? [] : bySize.filter(k => !shown.includes(k)), sizes = shown.map(k => weigh(k));
  const fixed = [
    [el("button.bare.more", {onclick: actions.expand}, counted(others.length, "more concept")),
      () => (settled => sum(others.map(k => weigh(k, settled.get(k)))))(prediction.settled()), others.length],
    ["outside the concepts", () => lead(c => prediction.residual[c]), prediction.residual.some(Boolean)],
    ["bias", () => lead(c => bias[c]), true],
  ].filter(([, , needed]) => needed);
  const top = Math.max(...sizes.map(Math.abs), ...fixed.map(([, x]) => sizes.length ? 0 : Math.abs(x())), 1e-9);
  const lowest = Math.min(0, ...sizes, ...fixed.map(([, x]) => x()), prediction.model.settings ? -top / 2 : 0);
  const scale = [Math.max(lowest, -top), top];
  const rows = [
    ...shown.map(concept => conceptTerm(prediction, concept, weigh, scale, actions)),
    ...fixed.map(([text, value]) => term(el("span.wide", {}, text), () => bar(value(), scale, "rest"), value)),
    term(el("b.wide", {}, rival < 0 ? "logit" : "lead in the logit"), () => [], () => lead(c => prediction.logit(c))),
  ];
  const placed = ranked(bySize.filter(k => prediction.photo.mapped.includes(k)).slice(0, 12), k => weigh(k));
  const {attributes} = prediction.model, found = new Map(prediction.photo.regions);
  const present = ranked(prediction.photo.mapped.filter(k => attributes[k] && prediction.scores[k] > 0), k => weigh(k));
  const tiled = attributes.some(Boolean) ? [...present, ...placed.filter(k => !attributes[k])] : ranked(placed, k => found.has(k));
  return {rows, topConcepts: tiled.slice(0, 5)};
}
function asPython({index, changes, model}) {
  const words = new Map([[true, "True"], [false, "False"], [null, "None"]]);
  const pairs = [...changes].map(([k, value]) => `${JSON.stringify(model.concepts[k])}: ${words.get(value)}`);
  return `explanation[${index}].intervene({${pairs.join(", ")}})`;
}

// `pinned` is the concept whose map stays when the pointer leaves, and `onChange` is called after every change.
export function decision(prediction, pinned, onChange) {
  const {model, changes, photo} = prediction, asked = {cls: prediction.best, rival: -1, all: false};
  const pointing = concept => ({
    onpointerenter: () => point(concept ?? pinned), onpointerleave: () => point(pinned),
    onfocusin: () => keep(concept), onclick: () => keep(concept)});
  const keep = concept => { pinned = concept; point(concept); };
  const view = picture(prediction, pointing), head = el("div"), terms = el("div.terms"), foot = el("div.tools.foot");
  const menu = (key, name, ...first) => el("select", {"aria-label": name, onchange: e => ask({[key]: +e.target.value})},
    first, model.classes.map((text, value) => el("option", {value}, text)));
  const menus = {cls: menu("cls", "Why"), rival: menu("rival", "rather than", el("option", {value: -1}, "(choose)"))};
  function point(concept) {
    view.showMap(concept);
    for (const row of terms.children) row.classList.toggle("lit", +row.dataset.concept === concept);
  }
  function update() {
    fill(head, ranking(prediction, view.badge, (best, cls) => ask({cls: best, rival: cls === best ? -1 : cls})));
    for (const row of terms.children) row.update();
    const reset = el("button", {onclick: () => { changes.clear(); update(); }}, "Undo my changes");
    fill(foot, changes.size ? [reset, el("code", {}, asPython(prediction))] : []);
    point(pinned);
    onChange(prediction);
  }
  function change(concept, value) {
    pinned = concept;
    prediction.set(concept, value);
    update();
  }
  function ask(question) {
    const expand = () => { ask({all: true}); terms.querySelector("input").focus({preventScroll: true}); };
    const {rows, topConcepts} = termRows(prediction, Object.assign(asked, question), {change, pointing, expand});
    for (const key in menus) menus[key].value = asked[key];
    fill(terms, rows);
    view.showTiles(topConcepts);
    update();
  }
  ask({});
  const unplaced = `${percent(photo.unplaced)} of this decision comes from terms that have no place in the image.`;
  const heading = model.concepts.length > 0 && el("div.term.heading", {}, el("small.pair", {}, "concept"),
    el("small", {}, "present"), el("small.pair", {}, "adds"));
  return el("article.card.decision", {}, view.node, el("div", {}, head,
    el("div.why", {}, "Why", menus.cls, "rather than", menus.rival), heading, terms,
    photo.unplaced > 0 && el("small", {}, unplaced), foot));
}
