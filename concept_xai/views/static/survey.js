// Choices are kept in the browser as they are made. Saving needs an answer in every row, as in the paper's form.
const form = document.querySelector("form"), one = selector => form.querySelector(selector);
const rows = [...form.querySelectorAll("fieldset")], study = form.dataset.study;
const unanswered = () => rows.filter(row => !row.querySelector(":checked"));
const attempt = action => { try { return action(); } catch { return null; } };  // a browser may deny its storage
const fresh = () => `p-${[...crypto.getRandomValues(new Uint32Array(2))].map(n => n.toString(36)).join("")}`;
const kept = attempt(() => JSON.parse(localStorage.getItem(study)));
let participant = kept?.participant ?? fresh();

function update(message) {
  const done = rows.length - unanswered().length, answers = Object.fromEntries(new FormData(form));
  Object.assign(one("progress"), {max: rows.length, value: done});
  one("[role=status]").textContent = message ?? `${done} of ${rows.length} answered`;
  one("#again").hidden = !message;
  attempt(() => localStorage.setItem(study, JSON.stringify({participant, answers})));
}
function save() {
  const cells = [["participant", participant], ["study", study], ...new FormData(form)];
  const line = side => cells.map(cell => `"${cell[side].replaceAll('"', '""')}"`).join(",");
  const href = URL.createObjectURL(new Blob(["\ufeff", line(0), "\r\n", line(1), "\r\n"], {type: "text/csv"}));
  Object.assign(document.createElement("a"), {href, download: `answers-${participant}.csv`}).click();
  update(`Thank you. Please return answers-${participant}.csv, from your downloads.`);
}
form.addEventListener("change", () => update());
form.addEventListener("submit", event => {
  event.preventDefault();
  const [first] = unanswered();
  if (!first) return save();
  form.classList.add("checked");
  first.querySelector("input").focus({preventScroll: true});
  first.scrollIntoView({block: "center"});
});
one("#again").addEventListener("click", () => {
  if (!confirm("Clear all answers? Make sure that the file was saved.")) return;
  participant = fresh();
  form.reset();
  form.classList.remove("checked");
  update();
  scrollTo(0, 0);
});
for (const input of form.querySelectorAll("input")) input.checked = kept?.answers?.[input.name] === input.value;
update();
