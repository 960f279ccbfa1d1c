// The click tool: one photo and one question. It only draws the state that `ClickSession` sends.
import {counted, el, fill, named, percent} from "./dom.js";
import {floats, inflate} from "./arrays.js";
import {at, dot, mapOverlay, over, pin, pins, tile, whole} from "./photos.js";

const corners = ([a, b, c, d]) => [Math.min(a, c), Math.min(b, d), Math.max(a, c), Math.max(b, d)];
const middle = where => where.length > 2 ? [(where[0] + where[2]) / 2, (where[1] + where[3]) / 2] : where;

// A press draws a box once it has moved 15 pixels both ways, or 40 in one. Less is a slip, and counts as a click where
// it began. The second half of a double click is ignored, since it would put the next part on the same spot.
function pointable(node, tip, marked) {
  const draft = el("i.box", {hidden: true}), clamp = share => Math.min(Math.max(share, 0), 1);
  let press;
  function place(event) {
    const {left, top, width, height} = node.getBoundingClientRect();
    return [clamp((event.clientX - left) / width), clamp((event.clientY - top) / height)];
  }
  function dragged(event) {
    const sides = [event.clientX - press.x, event.clientY - press.y].map(Math.abs);
    return Math.min(...sides) >= 15 || Math.max(...sides) >= 40;
  }
  const drop = () => { press = null; draft.hidden = true; };
  node.onpointerdown = event => {
    if (event.button || !event.isPrimary) return drop();
    press = {x: event.clientX, y: event.clientY, at: place(event)};
    node.setPointerCapture(event.pointerId);
  };
  node.onmousedown = event => { if (press) press.again = event.detail > 1; };
  node.onpointermove = event => {
    tip.style.cssText = at(place(event));
    draft.hidden = !(press && dragged(event));
    if (press) draft.style.cssText = over(corners([...press.at, ...place(event)]));
  };
  node.onpointerup = event => {
    if (press && dragged(event)) marked([...press.at, ...place(event)], event.shiftKey);
    else if (press && !press.again) marked(press.at, event.shiftKey);
    drop();
  };
  node.onpointercancel = drop;
  node.append(draft, tip);
  return {node, drop};
}
const markView = (number, where, current) =>
  [where.length > 2 && el("i.box", {style: over(where)}), pin(number, middle(where), current)];

// Requests go one at a time, in the order in which they were made, however long Python takes. A request may be a
// function of the state that it finds. An answer is for the photo that was on show, so it is dropped, with a notice, if
// another has come since, or if an answer before it failed. So is the second half of a double H or N that ends a photo.
const ANSWERS = ["mark", "accept", "hide", "next"], DOUBLE_PRESS_MS = 300;
const TOO_EARLY = "An answer came before this photo was on show, and was not used.";

function requestQueue(send, {received, warned, waiting}) {
  let line = Promise.resolve(), state, turn = 0, failed = false, last = {};
  async function deliver(queued, seen) {
    const request = typeof queued === "function" ? queued(state) : queued;
    if (ANSWERS.includes(request.do) && seen !== turn) return failed || warned(TOO_EARLY);
    const timer = setTimeout(() => waiting(true), 700);
    const context = state && {photo: state.name, part: state.part, shown: state.name};
    const reply = await send({...context, ...request});
    clearTimeout(timer);
    waiting(false);
    failed = Boolean(reply.error);
    if (failed || reply.name !== state?.name) turn += 1;
    if (failed) return warned(reply.error);
    state = {...reply, photo: reply.photo ?? state.photo};
    received(state);
  }
  return queued => {
    const now = performance.now();
    const twice = ["hide", "next"].includes(queued.do) && queued.do === last.do && now - last.time < DOUBLE_PRESS_MS;
    const seen = twice ? last.seen : turn;
    last = {do: queued.do, time: now, seen: turn};
    line = line.then(() => deliver(queued, seen));
  };
}

function question({part, parts, hints, adding, cls, proposal}) {
  if (part === null)
    return [el("h2", {}, "This photo is done"), el("small", {}, "Choose a part to correct it.")];
  const hint = hints.length ? [named(cls), ": ", named(hints.join(", "))] : named(cls);
  return [
    el("h2.cut", {}, el("b.number", {}, String(parts.indexOf(part) + 1)),
      el("em", {}, adding ? " Another " : proposal ? " Accept or click " : " Click "), named(part)),
    el("small.cut", {}, adding ? "or press H if there is no other" : hint)];
}
function partList({parts, part, marks, hidden}, ask) {
  return parts.map((name, index) => {
    const count = marks.filter(([marked]) => marked === name).length;
    const answer = hidden.includes(name) ? "hidden" : count > 1 ? `✓ ${count}` : count ? "✓" : "";
    return el("button.bare", {"aria-current": String(name === part), onclick: () => ask({do: "go", part: name})},
      el("b.number", {}, String(index + 1)), el("span.cut", {}, named(name)), el("small", {}, answer));
  });
}
function progressBar({progress, name}, ask) {
  return progress.map(([photo, share], index) => el("button.bare", {
    "aria-label": `Photo ${index + 1}`, "aria-current": String(photo === name), tabindex: -1,
    style: `--done: ${100 * share}%`, onclick: () => ask({do: "go", photo, part: null})}));
}
function keyRequest(key, accepts) {
  const photo = way => ({progress, name}) => ({do: "go", part: null,
    photo: progress.at((progress.findIndex(([each]) => each === name) + way) % progress.length)[0]});
  const other = way => ({parts, part}) => ({do: "go",
    part: parts.at(part === null ? Math.min(way, 0) : (parts.indexOf(part) + way) % parts.length)});
  const accept = accepts && {do: "accept"};
  return {
    enter: accept, " ": accept,
    h: {do: "hide"}, n: {do: "next"}, u: {do: "undo"}, z: {do: "undo"}, backspace: {do: "undo"},
    arrowleft: photo(-1), arrowright: photo(1), arrowup: other(-1), arrowdown: other(1),
  }[key.toLowerCase()];
}

async function predictionsView({doubted, typical, among}, parts, more) {
  for (const guess of [...doubted, ...typical])
    Object.assign(guess, {cells: await inflate(guess.maps), points: floats(guess.peaks)});
  const chips = el("div.tools.chips"), rows = el("div");
  const offer = el("div.tools.offer", {}, el("h3", {}, `The least sure of ${among}`),
    el("button.main.push", {onclick: more}, `Click these ${doubted.length} next`));
  function predictionTile(guess, chosen) {
    const length = guess.cells.length / parts.length, peak = part => [...guess.points.subarray(2 * part, 2 * part + 2)];
    const layers = chosen < 0 ? pins(parts.map((_, part) => peak(part)), 0.03)
      : [mapOverlay(guess.cells.subarray(chosen * length, (chosen + 1) * length), 224), dot(peak(chosen))];
    return el("figure", {title: guess.name}, tile(guess, layers), el("small", {}, `${percent(guess.sure)} sure`));
  }
  const strip = (guesses, chosen) => el("div.strip.guesses", {}, guesses.map(guess => predictionTile(guess, chosen)));
  function show(chosen) {
    for (const [place, chip] of [...chips.children].entries()) chip.ariaPressed = String(place - 1 === chosen);
    fill(rows, offer, strip(doubted, chosen),
      typical.length > 0 && [el("h3", {}, "Typical photos"), strip(typical, chosen)]);
  }
  fill(chips, ["all parts", ...parts].map((name, place) =>
    el("button", {onclick: () => show(place - 1)}, place > 0 && `${place} `, named(name))));
  show(-1);
  return [el("h2", {}, "Where the teacher finds the parts on photos that you did not click"), chips, rows];
}
const TEACHING = "Teaching. The first time, the backbone reads up to 200 photos, which can take a minute.";

function ending({progress, out, unseen, spare, teaches}, actions) {
  const lacking = `Never marked inside the bright square: ${unseen.join(", ")}. Mark each, or leave it to its name.`;
  return [
    el("h2", {}, `All ${counted(progress.length, "photo")} done`), el("p", {}, "The clicks are in ", named(out), "."),
    teaches && unseen.length > 0 && el("p.alert", {}, lacking),
    el("div.tools", {}, spare && teaches && el("button", {onclick: actions.guess}, "Check the teacher"),
      spare && el("button", {onclick: actions.more}, "Click 5 more"),
      actions.finish && el("button.main", {onclick: actions.finish}, "Finish"))];
}

// Scroll as little as shows these nodes. Where they do not fit together, the last one is shown.
function reveal(...nodes) {
  for (const node of nodes) node?.scrollIntoView({block: "nearest"});
}

// `send` takes a request and promises its reply, or an `error`. With `eager`, the teacher is asked as soon as all photos
// are done. `keys` is the element that listens to the keyboard, and `waitText` is shown while Python takes long.
export function clickPanel(root, send, {eager = false, finish, keys = root, waitText = "Waiting for Python…"} = {}) {
  const [title, list, bar, stage, end, check, marked, tip] =
    "div.question div.parts div.progress div.stage section.card.ending section.card.check div b.tip"
      .split(" ").map(selector => el(selector));
  const status = el("small.cut", {role: "status"}), alert = el("p.alert", {role: "alert", hidden: true});
  const wait = el("p.wait", {hidden: true}, waitText);
  const ask = requestQueue(send, {received: draw, warned: warn, waiting: slow => { wait.hidden = !slow; }});
  const act = request => { board.focus({preventScroll: true}); acts += 1; ask(request); };
  const button = (text, key, action) => el("button", {onclick: () => act({do: action})}, text, " ", el("kbd", {}, key));
  const buttons = [button("Hidden", "H", "hide"), button("Undo", "U", "undo"), button("Next photo", "N", "next")];
  const accept = button("Accept", "Enter", "accept");
  const help = el("small.help", {}, "Drag for a box. Hold Shift to mark a part more than once. Arrows move around.");
  const tools = el("div.tools", {}, accept, buttons);
  const board = el("section.card.board", {tabindex: 0}, title, tools, stage, list, help, alert);
  const app = el("div.app.clicking", {}, status, bar, board, end, check);
  const more = () => act({do: "more"});
  let state, pointer, acts = 0, guessing = false;
  accept.hidden = true;
  stage.append(wait);
  async function guess() {
    if (guessing) return reveal(check);
    guessing = true;
    const since = acts;
    reveal(fill(check, el("p", {}, TEACHING)));
    const reply = await send({do: "guess"});
    guessing = false;
    const shown = reply.error ? el("p.alert", {role: "alert"}, reply.error) : await predictionsView(reply, state.parts, more);
    fill(check, state.done && shown);
    if (acts !== since) return;  // someone is correcting a photo
    reveal(check, check.firstElementChild, check.querySelector(".offer"));
  }
  function warn(text) {
    fill(alert, text).hidden = !text;
    if (text) reveal(alert);
  }
  function draw(next) {
    const before = state, {name, parts, progress, marks, done} = next;
    state = next;
    if (name !== before?.name) {
      pointer = pointable(whole(state.photo), tip, (at, stay) => act({do: "mark", at, stay}));
      fill(stage, pointer.node, wait);
    }
    fill(tip, state.part);
    fill(marked, marks.map(([part, where]) => markView(parts.indexOf(part) + 1, where, part === state.part)),
      state.proposal && el("i.proposal", {style: at(state.proposal)}));
    pointer.node.append(marked);
    const place = progress.findIndex(([photo]) => photo === name) + 1;
    fill(status, `Photo ${place} of ${progress.length} · `, named(name));
    fill(title, question(state));
    fill(list, partList(state, act));
    const asked = list.children[parts.indexOf(state.part)];
    if (asked) list.scrollTop = asked.offsetTop - list.offsetTop - list.clientHeight / 2;
    fill(bar, progressBar(state, act));
    accept.hidden &&= !state.proposal;  // it stays once it has come, so that the other buttons do not move
    accept.disabled = !state.proposal;
    buttons[0].disabled = state.part === null;
    buttons[1].disabled = !state.undo;
    fill(end, done && ending(state, {guess, more, finish}));
    if (!done) fill(check);
    const finished = done && !before?.done;
    if (finished) reveal(end);
    else if (before) reveal(stage, tools, status);
    warn(state.notice);
    if (finished && eager && state.spare && state.teaches) guess();
  }
  keys.addEventListener("keydown", event => {
    if (event.key === "Escape") pointer?.drop();
    const chord = event.altKey || ((event.ctrlKey || event.metaKey) && event.key !== "z");
    const request = state && !chord && keyRequest(event.key, !accept.hidden && !event.target.matches("button"));
    if (request) event.preventDefault();
    if (request && !event.repeat) act(request);
  });
  fill(root, app);
  ask({do: "look"});
}
