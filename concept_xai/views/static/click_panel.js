// The click tool: one photo and one question. It only draws the state that `ClickSession` sends.
import {counted, el, fill, named} from "./dom.js";
import {at, whole} from "./photos.js";
import {findingMark, partMark, pointable} from "./click_pointer.js";
import {requestQueue} from "./click_requests.js";
import {predictionsView} from "./click_teacher.js";
import {zoomable} from "./click_zoom.js";

const placesOf = ({marks}, part) => marks.filter(([marked]) => marked === part).map(([, where]) => where);
const asksFinding = ({findings, part}) => findings.includes(part);

function findingStatus(state) {
  const {part, hidden, unfinished} = state, count = placesOf(state, part).length;
  if (hidden.includes(part)) return "none here";
  return count ? `${counted(count, "mark")}, ${unfinished.includes(part) ? "not done yet" : "done"}` : "no mark yet";
}
function question(state) {
  const {part, parts, hints, unfinished, cls, proposal} = state, adding = unfinished.includes(part);
  if (part === null)
    return [el("h2", {}, "This photo is done"), el("small", {}, "Choose a part to correct it.")];
  const hint = hints.length ? [named(cls), ": ", named(hints.join(", "))] : named(cls);
  const [verb, remark] = asksFinding(state) ? ["Mark every", [hint, " · ", findingStatus(state)]]
    : adding ? ["Another", "or press H if there is no other"] : [proposal ? "Accept or click" : "Click", hint];
  return [el("h2.cut", {}, el("b.number", {}, String(parts.indexOf(part) + 1)), el("em", {}, ` ${verb} `), named(part)),
    el("small.cut", {}, remark)];
}
function partList(state, ask) {
  const {parts, part, hidden, unfinished, findings} = state;
  return parts.map((name, index) => {
    const count = placesOf(state, name).length;
    const answer = hidden.includes(name) ? (findings.includes(name) ? "none" : "hidden")
      : unfinished.includes(name) ? `${count} so far` : count > 1 ? `✓ ${count}` : count ? "✓" : "";
    return el("button.bare", {"aria-current": String(name === part), onclick: () => ask({do: "go", part: name})},
      el("b.number", {}, String(index + 1)), el("span.cut", {}, named(name)), el("small", {}, answer));
  });
}
function progressBar({progress, name}, ask) {
  return progress.map(([photo, share], index) => el("button.bare", {
    "aria-label": `Photo ${index + 1}`, "aria-current": String(photo === name), tabindex: -1,
    style: `--done: ${100 * share}%`, onclick: () => ask({do: "go", photo, part: null})}));
}
function keyRequest(key, confirm) {
  const photo = way => ({progress, name}) => ({do: "go", part: null,
    photo: progress.at((progress.findIndex(([each]) => each === name) + way) % progress.length)[0]});
  const other = way => ({parts, part}) => ({do: "go",
    part: parts.at(part === null ? Math.min(way, 0) : (parts.indexOf(part) + way) % parts.length)});
  return {
    enter: confirm, " ": confirm?.do === "accept" && confirm,
    h: {do: "hide"}, n: {do: "next"}, u: {do: "undo"}, z: {do: "undo"}, backspace: {do: "undo"},
    arrowleft: photo(-1), arrowright: photo(1), arrowup: other(-1), arrowdown: other(1),
  }[key.toLowerCase()];
}

const ZOOM_KEYS = {"+": 1.5, "=": 1.5, "-": 1 / 1.5, 0: 0};
const HELP = {
  part: "Drag for a box. Hold Shift to mark a part more than once. Arrows move around.",
  finding: "Each click adds a mark, and a drag a box. Click a mark to select it, then drag it or press Delete. "
    + "Ctrl with the wheel zooms, and the wheel or the right button pans."};
const TEACHING = "Teaching. The first time, the backbone reads up to 200 photos, which can take a minute.";

function ending({progress, out, unseen, spare, teaches, findings}, actions) {
  const lacking = `Never marked where the model can see it: ${unseen.join(", ")}. Mark each, or leave it to its name.`;
  return [
    el("h2", {}, `All ${counted(progress.length, "photo")} done`), el("p", {}, "The clicks are in ", named(out), "."),
    teaches && unseen.length > 0 && el("p.alert", {}, lacking),
    el("div.tools", {}, spare && teaches && el("button", {onclick: actions.guess}, "Check the teacher"),
      spare && el("button", {onclick: actions.more}, findings.length ? "Mark 5 more" : "Click 5 more"),
      actions.finish && el("button.main", {onclick: actions.finish}, "Finish"))];
}

// Scroll as little as shows these nodes. Where they do not fit together, the last one is shown.
function reveal(...nodes) {
  for (const node of nodes) node?.scrollIntoView({block: "nearest"});
}

// `send` takes a request and promises its reply, or an `error`. With `eager`, the teacher is asked as soon as all photos
// are done, unless there are findings. `keys` is the element that listens to the keyboard, and `waitText` is shown while Python takes long.
export function clickPanel(root, send, {eager = false, finish, keys = root, waitText = "Waiting for Python…"} = {}) {
  const [title, list, bar, stage, end, check, marked, tip] =
    "div.question div.parts div.progress div.stage section.card.ending section.card.check div b.tip"
      .split(" ").map(selector => el(selector));
  const status = el("small.cut", {role: "status"}), alert = el("p.alert", {role: "alert", hidden: true});
  const wait = el("p.wait", {hidden: true}, waitText);
  const ask = requestQueue(send, {received: draw, warned: warn, waiting: slow => { wait.hidden = !slow; }});
  const act = request => { board.focus({preventScroll: true}); acts += 1; ask(request); };
  const button = (text, key, action) => el("button", {onclick: () => act({do: action})}, text, " ", el("kbd", {}, key));
  const buttons = {
    accept: button("Accept", "Enter", "accept"), done: button("Done", "Enter", "done"),
    hide: button("Hidden", "H", "hide"), none: button("None here", "H", "hide"),
    remove: el("button", {onclick: remove}, "Remove ", el("kbd", {}, "Del")),
    undo: button("Undo", "U", "undo"), next: button("Next photo", "N", "next")};
  const zoom = zoomable(stage), help = el("small.help");
  const zoomButton = (name, key, sign) => el("button", {"aria-label": name, title: `${name} (${key})`,
    onclick: () => { board.focus({preventScroll: true}); zoom(ZOOM_KEYS[key]); }}, sign);
  const zooming = el("span.tools.zooming", {}, zoomButton("Zoom in", "+", "+"), zoomButton("Zoom out", "-", "−"),
    zoomButton("Show the whole photo", "0", "Fit"));
  const tools = el("div.tools", {}, Object.values(buttons));
  const board = el("section.card.board", {tabindex: 0}, title, tools, stage, list, el("div.foot", {}, help, alert, zooming));
  const app = el("div.app.clicking", {}, status, bar, board, end, check);
  const more = () => act({do: "more"});
  let state, pointer, acts = 0, guessing = false, selected = -1;  // `selected` counts the marks of the finding on show
  const editable = () => asksFinding(state) ? placesOf(state, state.part) : undefined;
  const pointing = {
    editable, selected: () => selected,
    select(index) { selected = index === selected ? -1 : index; drawMarks(); },
    marked: (at, stay) => act({do: "mark", at, stay}),
    moved(index, at) { selected = index; act({do: "move", of: editable()[index], at}); }};
  function remove() {
    act({do: "remove", of: editable()[selected]});
    pointing.select(-1);
  }
  buttons.accept.hidden = true;
  buttons.done.classList.add("main");
  stage.append(wait);
  async function guess() {
    if (guessing) return reveal(check);
    guessing = true;
    const since = acts;
    reveal(fill(check, el("p", {}, TEACHING)));
    const reply = await send({do: "guess"});
    guessing = false;
    const shown = reply.error ? el("p.alert", {role: "alert"}, reply.error) : await predictionsView(reply, state, more);
    fill(check, state.done && shown);
    if (acts !== since) return;  // someone is correcting a photo
    reveal(check, check.firstElementChild, check.querySelector(".offer"));
  }
  function warn(text) {
    fill(alert, text).hidden = !text;
    if (text) reveal(alert);
  }
  function drawMarks() {
    const {parts, findings, part: asked} = state;
    fill(marked, parts.map((part, number) => placesOf(state, part).map((where, index) => findings.includes(part)
      ? findingMark(where, part !== asked ? ".other" : index === selected ? ".chosen" : "")
      : partMark(number + 1, where, part === asked))), state.proposal && el("i.proposal", {style: at(state.proposal)}));
    buttons.remove.disabled = selected < 0;
  }
  function drawTools() {
    const finding = asksFinding(state), count = placesOf(state, state.part).length;
    const show = (button, shown, usable = true) => Object.assign(button, {hidden: !shown, disabled: !usable});
    show(buttons.accept, !buttons.accept.hidden || state.proposal, state.proposal);  // it stays, so that the others do not move
    show(buttons.done, finding, count || state.hidden.includes(state.part));
    show(buttons.none, finding, !count);
    show(buttons.remove, finding, selected >= 0);
    show(buttons.hide, !finding, state.part !== null);
    show(buttons.undo, true, state.undo);
    show(buttons.next, !finding || state.parts.length > 1);
    fill(help, finding ? HELP.finding : HELP.part);
    board.classList.toggle("findings", state.findings.length > 0);
    board.classList.toggle("alone", finding && state.parts.length === 1);
  }
  function draw(next) {
    const before = state, {name, parts, progress, marks, done} = next;
    state = next;
    if (name !== before?.name) {
      pointer = pointable(whole(state.photo), tip, pointing);
      fill(stage, pointer.node, wait);
      zoom(0);
    }
    if (name !== before?.name || state.part !== before.part || marks.length !== before.marks.length) selected = -1;
    fill(tip, state.part);
    drawMarks();
    drawTools();
    pointer.node.append(marked);
    const place = progress.findIndex(([photo]) => photo === name) + 1;
    fill(status, `Photo ${place} of ${progress.length} · `, named(name));
    fill(title, question(state));
    fill(list, partList(state, act));
    const asked = list.children[parts.indexOf(state.part)];
    if (asked) list.scrollTop = asked.offsetTop - list.offsetTop - list.clientHeight / 2;
    fill(bar, progressBar(state, act));
    fill(end, done && ending(state, {guess, more, finish}));
    if (!done) fill(check);
    const finished = done && !before?.done;
    if (finished) reveal(end);
    else if (before && !(asksFinding(state) && name === before.name)) reveal(stage, tools, status);  // the page must not scroll while findings are being marked
    warn(state.notice);
    if (finished && eager && state.spare && state.teaches && !state.findings.length) guess();
  }
  keys.addEventListener("keydown", event => {
    if (!state || event.altKey || ((event.ctrlKey || event.metaKey) && event.key !== "z")) return;
    if (event.key === "Escape") { pointer.drop(); pointing.select(-1); }
    if (Object.hasOwn(ZOOM_KEYS, event.key)) zoom(ZOOM_KEYS[event.key]);
    if (["Delete", "Backspace"].includes(event.key) && selected >= 0) return remove();
    const confirm = event.target.matches("button") || event.shiftKey ? undefined  // Shift+Enter runs a notebook's cell
      : asksFinding(state) ? {do: "done"} : buttons.accept.hidden ? undefined : {do: "accept"};
    const request = keyRequest(event.key, confirm);
    if (request) event.preventDefault();
    if (request && !event.repeat) act(request);
  });
  fill(root, app);
  ask({do: "look"});
}
