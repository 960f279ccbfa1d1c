// What speaks for a class, in the order in which a person would say it. `nbs/core/05_reasons.ipynb` has the same rules.
import {el, named, percent, range, ranked, sum} from "./dom.js";

export function label(prediction, concept) {
  const {changes, concepts, placed, attributes, vectors} = prediction.model, fixed = new Map(changes);
  const value = prediction.given(concept), name = named(concepts[concept]), note = text => el("em", {}, text);
  if (fixed.get(concept) === null) return [name, note(" (removed)")];
  if (value === undefined && prediction.unseen(concept)) return [name, note(" (not seen)")];
  const present = prediction.present(concept), own = fixed.has(concept) || prediction.changes.has(concept);
  const remark = fixed.has(concept) ? " (set)"
    : !own && (value !== undefined || prediction.siblings(concept).some(k => fixed.has(k))) ? " (follows)"
    : !placed[concept] && placed.includes(true) && !concepts[concept].startsWith("global ") ? " (global)"
    : !own && !vectors && attributes[concept] && present && prediction.presence[concept] < 0.5 && " (likeliest)";
  return [!present && value !== null && note("not: "), name, remark && note(remark)];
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
export function sentence(prediction, {cls, rival}, {groups, absent, values}) {
  const {classes, concepts} = prediction.model, names = some => some.map(k => el("b", {}, named(concepts[k])));
  const seen = groups.slice(0, 3).map(([k]) => k), least = seen.length ? values[seen[0]] : 0;
  const missed = absent.filter(k => values[k] > least && !(prediction.given(k) === undefined && prediction.scores[k] > 0)).slice(0, seen.length ? 1 : 3);
  const clauses = [seen.length > 0 && ["sees ", listed(names(seen), "and")],
    missed.length > 0 && ["does not see ", listed(names(missed), "or")]].filter(Boolean);
  const choice = [named(classes[cls]), rival >= 0 && [" rather than ", named(classes[rival])]];
  if (!clauses.length) return ["No concept speaks for ", choice, "."];
  const outside = prediction.residual[cls] - (rival < 0 ? 0 : prediction.residual[rival]) > sum(values.filter(x => x > 0));
  const reasons = ["it ", clauses[0], clauses[1] && [", and ", clauses[1]], "."];
  if (cls !== prediction.leader() || outside) return ["In favour of ", choice, ", ", reasons,
    outside && " More comes from outside the concepts."];
  return ["It says ", choice, " because ", reasons];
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
    `? The model gives it ${percent(presence[concept])}.`), answer("Yes", true), answer("No", false));
}
