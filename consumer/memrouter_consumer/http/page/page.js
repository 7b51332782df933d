// Chat text reaches the page only as text nodes, and the key only as a header.

const $ = (id) => document.getElementById(id);
const REFRESH_MS = 3000;
const DAY = new Intl.DateTimeFormat("en-GB", { dateStyle: "long", timeZone: "UTC" });

// What is on show. It is replaced as a whole, so that a late reply can tell that it is stale.
let view = { key: "", tenant: "", conversation: "" };
let list = { memories: [] };
let cited = new Set();
let counted;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const given = (fields) => Object.fromEntries(Object.entries(fields).filter(([, value]) => value));

async function call(path, fields, method = "GET") {
  const values = given({ tenant: view.tenant, ...fields });
  const headers = given({
    "Content-Type": method === "POST" && "application/json",
    Authorization: view.key && `Bearer ${view.key}`,
  });
  const response = await (method === "POST"
    ? fetch(`v1/${path}`, { method, headers, body: JSON.stringify(values) })
    : fetch(`v1/${path}?${new URLSearchParams(values)}`, { headers })
  ).catch(() => Promise.reject(new Error("The server cannot be reached.")));
  const body = await response.json();
  if (response.status === 401) {
    $("key-field").hidden = false;
    if (!view.key) throw new Error("Enter an API key.");
  }
  if (!response.ok) throw new Error(body.error.message);
  return body;
}

function complain(error) {
  $("problem").hidden = !error;
  $("problem").textContent = error?.message ?? "";
}

// Times are shown as the speaker's clock had them, since that is what "yesterday" refers to.
const dayOf = (memory) => DAY.format(new Date(memory.timestamp.slice(0, 10)));
const clockOf = (memory) => memory.timestamp.slice(11, 16);

function marked(text, phrase) {
  const found = phrase && new RegExp(phrase.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i").exec(text);
  if (!found) return [text];
  const end = found.index + found[0].length;
  return [text.slice(0, found.index), element("mark", "", found[0]), text.slice(end)];
}

function card(memory, when, phrase) {
  const shared = (memory.attachments ?? []).map((each) => ` [${each.kind}: ${each.description}]`);
  const text = element("p", "text", ...marked(memory.text + shared.join(""), phrase));
  text.dir = "auto";
  const type = element("span", "type", memory.content_type);
  const time = element("time", "", when, memory.edited_at ? ", edited" : "");
  const item = element("li", "memory", element("p", "meta", element("bdi", "", memory.speaker), time, type), text);
  item.dataset.type = memory.content_type;
  item.classList.toggle("cited", cited.has(memory.turn_id));
  return item;
}

function source(memory, phrase) {
  const item = card(memory, `${dayOf(memory)}, ${clockOf(memory)}`, phrase);
  if (memory.context) {
    const { speaker, text } = memory.context;
    item.lastChild.before(element("p", "context", element("bdi", "", speaker), ": ", element("bdi", "", text)));
  }
  return item;
}

function drawList() {
  const rows = list.memories.flatMap((memory, index) => {
    const row = card(memory, clockOf(memory));
    const sameDay = index && dayOf(list.memories[index - 1]) === dayOf(memory);
    return sameDay ? [row] : [element("li", "day", dayOf(memory)), row];
  });
  $("timeline").replaceChildren(...rows);
  $("older").hidden = !list.next;
  $("empty").hidden = !list.loaded || rows.length > 0;
  $("empty").textContent = view.conversation
    ? "No such memories in this conversation."
    : "No memories yet. Publish a chat, or post turns to /v1/events.";
}

async function loadList(cursor) {
  const earlier = cursor ? list.memories : [];
  const mine = (list = { ...list, extended: Boolean(cursor) });
  const filters = { conversation_id: view.conversation, content_type: $("types").type.value };
  const page = view.conversation ? await call("memories", { ...filters, cursor }) : { memories: [] };
  if (list !== mine) return;
  list = { ...mine, memories: [...earlier, ...page.memories], next: page.next, loaded: true };
  // Drawing the same again would drop the text that someone has selected.
  if (JSON.stringify(list) !== JSON.stringify(mine)) drawList();
}

async function loadConversations() {
  const mine = view;
  const { conversations } = await call("conversations", { limit: 500 });
  if (view !== mine) return;
  $("conversations").replaceChildren(...conversations.map((id) => new Option(id, id)));
  view.conversation ||= conversations[0] ?? "";
  $("conversation").value ||= view.conversation;
}

function drawStatus(status) {
  const number = (value) => value?.toLocaleString("en") ?? "–";
  $("share").textContent = status?.turns ? `${Math.round(100 * status.share_stored)}%` : "–";
  $("kept").textContent = number(status?.memories);
  $("seen").textContent = status ? `of ${number(status.turns)} turns` : "";
  $("lag-turns").textContent = number(status?.lag?.turns);
  $("lag-questions").textContent = number(status?.lag?.questions);
  $("tenant").placeholder = status?.tenant ?? "default";
}

async function refresh() {
  const mine = view;
  try {
    const status = await call("status", {});
    if (view !== mine) return;
    drawStatus(status);
    const counts = JSON.stringify([status.generation, status.memories, status.erased]);
    if (counts !== counted) await loadConversations();
    // Whoever has paged back keeps their place.
    if (view === mine && !list.extended) await loadList();
    if (view !== mine) return;
    counted = counts;
    complain(status.lag ? null : new Error("Kafka cannot be reached."));
  } catch (error) {
    if (view === mine) complain(error);
  }
}

function drawAnswer(text, className, title = "", memories = [], phrase = "") {
  Object.assign($("answer"), { textContent: text, className });
  Object.assign($("sources-title"), { textContent: title, hidden: !memories.length });
  $("sources").replaceChildren(...memories.map((memory) => source(memory, phrase)));
  drawList();
}

async function ask() {
  const mine = view;
  cited = new Set();
  if (!view.conversation) return drawAnswer("Choose a conversation first.", "note");
  drawAnswer("Reading…", "note");
  const question = { question: $("question").value, conversation_ids: [view.conversation], limit: 3 };
  const reply = await call("ask", question, "POST").catch((error) => ({ error }));
  if (view !== mine) return;
  if (reply.error) return drawAnswer(reply.error.message, "failed");
  if (reply.status !== "answered") {
    return drawAnswer("Memory does not hold that.", "note", "Nearest memories", reply.memories);
  }
  cited = new Set(reply.citations.map((each) => each.turn_id));
  const sources = reply.memories.filter((memory) => cited.has(memory.turn_id));
  drawAnswer(reply.answer, "found", "Sources", sources, reply.answer);
}

function show() {
  const tenant = $("tenant").value;
  // Another tenant has other conversations, unless one was typed with it.
  if (tenant !== view.tenant && $("conversation").value === view.conversation) $("conversation").value = "";
  view = { key: $("key").value.trim(), tenant, conversation: $("conversation").value };
  [list, cited, counted] = [{ memories: [] }, new Set(), undefined];
  drawAnswer($("answer").dataset.hint, "note");
  drawStatus();
  refresh();
}

$("answer").dataset.hint = $("answer").textContent;
$("where").onsubmit = (event) => {
  event.preventDefault();
  show();
};
$("conversation").oninput = (event) => {
  // Picked from the list, not typed.
  if ([undefined, "insertReplacementText"].includes(event.inputType)) show();
};
$("ask").onsubmit = async (event) => {
  event.preventDefault();
  const button = $("ask").querySelector("button");
  button.disabled = true;
  await ask().finally(() => (button.disabled = false));
};
$("types").onchange = () => loadList().catch(complain);
$("older").onclick = () => loadList(list.next).catch(complain);

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
