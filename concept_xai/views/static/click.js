import {el, fill} from "./dom.js";
import {clickPanel} from "./click_panel.js";

const main = document.querySelector("main");
const send = request => fetch(location.href, {method: "POST", body: JSON.stringify(request)}).then(r => r.json());
const goodbye = () => fill(main, el("p.card", {}, "All clicks are kept. The terminal says what comes next."));
clickPanel(main, send, {keys: document, finish: () => send({do: "finish"}).finally(goodbye)});
