import {explore} from "./explorer.js";

const [model, ...photos] = [...document.querySelectorAll("[type='application/json']")].map(s => JSON.parse(s.text));
explore(document.querySelector("main"), {model, photos});
