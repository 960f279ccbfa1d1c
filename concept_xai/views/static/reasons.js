// What speaks for a class, in the order in which a person would say it. `nbs/core/05_reasons.ipynb` has the same rules.
import {el, named, percent, range, ranked, sum} from "./dom.js";
import {isTentative, isYes} from "./prediction.js";

export function label(prediction, concept) {
  const {concepts, placed, attributes, vectors, removed} = prediction.model;
  const value = prediction.given(concept), name = named(concepts[concept]), note = text => el("em", {}, text);
  if (value === null) return [name, removed[concept] !== null && note(" (off, so absent)")];
  if (value === undefined && prediction.unseen(concept)) return [name, note(" (not seen)")];
  const present = prediction.present(concept);
  const remark = value !== undefined ? !prediction.changes.has(concept) && " (follows)"
    : !placed[concept] && placed.includes(true) && !concepts[concept].startsWith("global ") ? " (global)"
    : !vectors && attributes[concept] && present && prediction.presence[concept] < 0.5 && " (likeliest)";
  return [!present && note("not: "), name, remark && note(remark)];
}

// `weigh` gives what a concept adds. The concepts that are there and speak for the class come as one list for each part.
export function sortReasons(prediction, weigh) {
  const {concepts, parts, attributes} = prediction.model, values = concepts.map((_, k) => weigh(k));
  const order = ranked(range(concepts.length), k => values[k]).filter(k => !attributes[k] || prediction.present(k));
  const speaking = order.filter(k => values[k] > 0), present = speaking.filter(k => prediction.present(k));
  const chief = present.filter(k => values[k] >= values[present[0]] / 10).slice(0, 6);
  return {
    groups: [...Map.groupBy(chief, k => attributes[k] ? k : parts[k] ?? k).values()],
    absent: speaking.filter(k => !prediction.present(k)),
    against: order.filter(k => values[k] < 0).reverse(),
    values,
  };
}
function listed(items, word) {
  return items.map((item, place) => [place ? (place < items.length - 1 ? ", " : ` ${word} `) : "", item]);
}
const boldNames = (prediction, some) => some.map(k => el("b", {}, named(prediction.model.concepts[k])));

// What the reader did that moved the prediction to `cls`, most telling first. Nothing, if the model chose it by itself.
function decisiveChanges(prediction, cls) {
  const settled = prediction.settled(), moved = (k, c) => prediction.term(k, c, settled.get(k)) - prediction.term(k, c);
  const followers = k => prediction.siblings(k).filter(other => settled.has(other) && !prediction.changes.has(other));
  const gain = concept => sum([concept, ...followers(concept)].map(k => moved(k, cls) - moved(k, prediction.best)));
  const causes = ranked([...prediction.changes.keys()].filter(k => gain(k) > 0), gain);
  const verb = value => value === null ? "switched off " : isTentative(value) ? `said “${value}” to ` : `said ${isYes(value) ? "yes" : "no"} to `;
  const actions = [...Map.groupBy(causes.slice(0, 3), k => verb(prediction.changes.get(k)))]
    .map(([words, some]) => [words, listed(boldNames(prediction, some), "and")]);
  return causes.length > 3 ? [...actions, "made other changes"] : actions;
}

// It "sees" only what the model read. An absent finding is a reason only where nothing was found, or against a rival.
export function sentence(prediction, {cls, rival}, {groups, absent, values}) {
  const {classes, findings} = prediction.model, isRead = k => prediction.given(k) === undefined;
  const choice = [named(classes[cls]), rival >= 0 && [" rather than ", named(classes[rival])]];
  const actions = cls === prediction.leader() ? decisiveChanges(prediction, cls) : [];
  if (actions.length) return ["It says ", choice, " because you ", listed(actions, "and"), "."];
  const top = groups.slice(0, 3).map(([k]) => k), least = top.length ? values[top[0]] : 0;
  const missed = absent.filter(k => isRead(k) && values[k] > least && prediction.scores[k] <= 0
    && !(findings[k] && top.length && rival < 0)).slice(0, top.length ? 1 : 3);
  const clauses = [["it sees ", top.filter(isRead), "and"], ["you confirmed ", top.filter(k => !isRead(k)), "and"],
    ["it does not see ", missed, "or"]].filter(([, some]) => some.length)
    .map(([words, some, word], place) => [place > 0 && ", and ", words, listed(boldNames(prediction, some), word)]);
  if (!clauses.length) return ["No concept speaks for ", choice, "."];
  const outside = prediction.residual[cls] - (rival < 0 ? 0 : prediction.residual[rival]) > sum(values.filter(x => x > 0));
  if (cls !== prediction.leader() || outside) return ["In favour of ", choice, ", ", clauses, ".",
    outside && " More comes from outside the concepts."];
  return ["It says ", choice, " because ", clauses, "."];
}

// The concept whose answer is likeliest to move the lead over the runner-up: its variance, times what it would change.
// There is none if no answer would move the odds of the two by two points.
export function conceptToCheck(prediction, runnerUp, {change, pointing}) {
  const {concepts, settings} = prediction.model, best = prediction.leader(), presence = prediction.presence;
  const lead = (k, value) => prediction.term(k, best, value) - prediction.term(k, runnerUp, value);
  const margin = prediction.logit(best) - prediction.logit(runnerUp), sure = logit => 1 / (1 + Math.exp(-logit));
  const matters = k => [true, false].some(value => Math.abs(sure(margin + lead(k, value) - lead(k)) - sure(margin)) > 0.02);
  const open = range(settings ? concepts.length : 0).filter(k => presence[k] > 0.15 && presence[k] < 0.85
    && prediction.given(k) === undefined && matters(k));
  const [concept] = ranked(open, k => presence[k] * (1 - presence[k]) * Math.abs(lead(k, true) - lead(k, false)));
  if (concept === undefined) return [];
  const answer = (word, value) => el("button", {onclick: event => { event.stopPropagation(); change(concept, value); }}, word);
  return el("p.check", pointing(concept), el("span", {}, "Worth checking: do you see ", el("b", {}, named(concepts[concept])),
    `? The model gives it ${percent(presence[concept])}.`),
    answer("Yes", true), answer("Probably", "probably"), answer("Probably not", "probably not"), answer("No", false));
}
