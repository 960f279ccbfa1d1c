// The click tool: one photo and one question. It only draws the state that `ClickSession` sends.
import {counted, el, fill, named, percent} from "./dom.js";
import {floats, inflate} from "./arrays.js";
import {at, dot, mapOverlay, over, pin, pins, tile, whole} from "./photos.js";

// A press that moves less than six pixels is a click. The second half of a double click is ignored, since it would put
// the next part on the same spot.
const corners = ([a, b, c, d]) => [Math.min(a, c), Math.min(b, d), Math.max(a, c), Math.max(b, d)];

function pointable(node, tip, marked) {
  const draft = el("i.box", {hidden: true}), clamp = share => Math.min(Math.max(share, 0), 1);
  let press;
  function place(event) {
    const {left, top, width, height} = node.getBoundingClientRect();
    return [clamp((event.clientX - left) / width), clamp((event.clientY - top) / height)];
  }
  const dragged = event => Math.hypot(event.clientX - press.x, event.clientY - press.y) >= 6;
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
  return node;
}
const markView = (number, where, current) =>
  [where.length > 2 && el("i.box", {style: over(where)}), pin(number, where, current)];

// Requests go one at a time, and a click on a photo that has since gone is dropped. If Python takes long, the panel
// takes no more answers, since they would be given to questions that nobody has seen.
const NO_REPLY = {error: "Python does not answer. Start the tool again, and it goes on from here."};

function requestQueue(send, received, waiting) {
  let line = Promise.resolve(), state, stalled = false;
  const stall = slow => { stalled = slow; waiting(slow); };
  async function deliver(request, seen) {
    if (["mark", "accept"].includes(request.do) && seen !== state.name) return;
    const timer = setTimeout(() => stall(true), 700);
    const context = state && {photo: state.name, part: state.part, shown: state.name};
    const reply = await send({...context, ...request}).catch(() => NO_REPLY);
    clearTimeout(timer);
    stall(false);
    if (!reply.error) state = {...reply, photo: reply.photo ?? state.photo};
    received(state, reply.error);
  }
  return request => {
    const seen = state?.name;
    if (!stalled) line = line.then(() => deliver(request, seen));
    return line;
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
function keyRequest(key, {progress, name, parts, part, proposal}, onButton) {
  const photo = way => progress.at((progress.findIndex(([each]) => each === name) + way) % progress.length)[0];
  const other = way => parts.at(part === null ? Math.min(way, 0) : (parts.indexOf(part) + way) % parts.length);
  const accept = proposal && !onButton && {do: "accept"};
  return {
    enter: accept, " ": accept,
    h: {do: "hide"}, n: {do: "next"}, u: {do: "undo"}, z: {do: "undo"}, backspace: {do: "undo"},
    arrowleft: {do: "go", photo: photo(-1), part: null}, arrowright: {do: "go", photo: photo(1), part: null},
    arrowup: {do: "go", part: other(-1)}, arrowdown: {do: "go", part: other(1)},
  }[key.toLowerCase()];
}

async function predictionsView({doubted, usual, among}, parts, more) {
  for (const guess of [...doubted, ...usual])
    Object.assign(guess, {cells: await inflate(guess.maps), points: floats(guess.peaks)});
  const chips = el("div.tools.chips"), rows = el("div");
  function predictionTile(guess, chosen) {
    const length = guess.cells.length / parts.length, peak = part => [...guess.points.subarray(2 * part, 2 * part + 2)];
    const layers = chosen < 0 ? pins(parts.map((_, part) => peak(part)), 0.03)
      : [mapOverlay(guess.cells.subarray(chosen * length, (chosen + 1) * length), 224), dot(peak(chosen))];
    return el("figure", {title: guess.name}, tile(guess, layers), el("small", {}, `${percent(guess.sure)} sure`));
  }
  const strip = (guesses, chosen) => el("div.strip.guesses", {}, guesses.map(guess => predictionTile(guess, chosen)));
  function show(chosen) {
    for (const [place, chip] of [...chips.children].entries()) chip.ariaPressed = String(place - 1 === chosen);
    fill(rows, usual.length > 0 && [el("h3", {}, "Typical photos"), strip(usual, chosen)],
      el("h3", {}, `The least sure of ${among}`), strip(doubted, chosen));
  }
  fill(chips, ["all parts", ...parts].map((name, place) =>
    el("button", {onclick: () => show(place - 1)}, place > 0 && `${place} `, named(name))));
  show(-1);
  return [el("h2", {}, "Where the teacher finds the parts on photos that you did not click"), chips, rows,
    el("button.main", {onclick: more}, `Click these ${doubted.length} next`)];
}
function ending({progress, out, unseen, spare}, actions) {
  const lacking = `Never marked inside the bright square: ${unseen.join(", ")}. Mark each, or leave it to its name.`;
  return [
    el("h2", {}, `All ${counted(progress.length, "photo")} done`), el("p", {}, "The clicks are in ", named(out), "."),
    unseen.length > 0 && el("p.alert", {}, lacking),
    el("div.tools", {}, spare && el("button", {onclick: actions.guess}, "Check the teacher"),
      spare && el("button", {onclick: actions.more}, "Click 5 more"),
      actions.finish && el("button.main", {onclick: actions.finish}, "Finish"))];
}

// `send` takes a request and promises its reply. With `eager`, the teacher is asked as soon as all photos are done.
// `keys` is the element that listens to the keyboard.
export function clickPanel(root, send, {eager = false, finish, keys = root} = {}) {
  const [title, list, bar, stage, end, check, marked, tip] =
    "div.question div.parts div.progress div.stage section.card.ending section.card.check div b.tip"
      .split(" ").map(selector => el(selector));
  const status = el("small.cut", {role: "status"}), alert = el("p.alert", {role: "alert", hidden: true});
  const ask = requestQueue(send, draw, slow => app.classList.toggle("slow", slow));
  const act = request => { board.focus({preventScroll: true}); ask(request); };
  const button = (text, key, action) => el("button", {onclick: () => act({do: action})}, text, " ", el("kbd", {}, key));
  const buttons = [button("Hidden", "H", "hide"), button("Undo", "U", "undo"), button("Next photo", "N", "next")];
  const accept = button("Accept", "Enter", "accept");
  const help = el("small.help", {}, "Drag for a box. Hold Shift to mark a part more than once. Arrows move around.");
  const board = el("section.card.board", {tabindex: 0}, title, el("div.tools", {}, accept, buttons), stage, list, help);
  const app = el("div.app.clicking", {}, status, bar, alert, board, end, check);
  const more = () => { act({do: "more"}); app.scrollIntoView({block: "nearest"}); };
  let state;
  accept.hidden = true;
  async function guess() {
    fill(check, "Teaching. The first time, the backbone reads up to 200 photos, which can take a minute.");
    const reply = await send({do: "guess"}).catch(() => NO_REPLY);
    const shown = reply.error ? el("p.alert", {}, reply.error) : await predictionsView(reply, state.parts, more);
    fill(check, state.done && shown);
  }
  function draw(next, error) {
    fill(alert, error && `Nothing was changed. ${error}`).hidden = !error;
    if (error) return;
    const before = state, {name, parts, progress, marks, done} = next;
    state = next;
    if (name !== before?.name)
      fill(stage, pointable(whole(state.photo), tip, (at, stay) => act({do: "mark", at, stay})));
    fill(tip, state.part);
    fill(marked, marks.map(([part, where]) => markView(parts.indexOf(part) + 1, where, part === state.part)),
      state.proposal && el("i.proposal", {style: at(state.proposal)}));
    stage.firstChild.append(marked);
    const place = progress.findIndex(([photo]) => photo === name) + 1;
    fill(status, `Photo ${place} of ${progress.length} · `, named(name));
    fill(title, question(state));
    fill(list, partList(state, act));
    fill(bar, progressBar(state, act));
    accept.hidden &&= !state.proposal;  // it stays once it has come, so that the other buttons do not move
    accept.disabled = !state.proposal;
    buttons[0].disabled = state.part === null;
    buttons[1].disabled = !state.undo;
    fill(end, done && ending(state, {guess, more, finish}));
    if (!done) fill(check);
    if (!done || before?.done) return;
    if (before) end.scrollIntoView({block: "nearest"});
    if (eager && state.spare) guess();
  }
  keys.addEventListener("keydown", event => {
    const chord = event.altKey || ((event.ctrlKey || event.metaKey) && event.key !== "z");
    const request = state && !chord && keyRequest(event.key, state, event.target.matches("button"));
    if (request) event.preventDefault();
    if (request && !event.repeat) act(request);
  });
  fill(root, app);
  ask({do: "look"});
}
