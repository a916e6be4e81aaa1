// The side panel and the controls.

const graph = new GraphPane("graph", true), timeline = new TimelinePane("timeline", false);
const members = data.instances.map(() => []);
data.instance.forEach((instance, node) => members[instance]?.push(node));

function redraw() {
  $("written").ariaPressed = !state.rewritten;
  $("rewritten").ariaPressed = state.rewritten;
  $("fold").checked = state.folded;
  graph.draw();
  timeline.draw();
}

function change(settings) {
  Object.assign(state, settings);
  graph.arrange();
  graph.reframe(graph.moved);
  listGroups();
  redraw();
}

function goTo(node) {
  graph.centre(node);
  inspect([node]);
}

const link = (node, text = data.name[node]) => el("button", { className: "link", title: text, onclick: () => goTo(node) }, text);
const rankedLink = node => link(node, data.rank[node] < 0 ? data.name[node] : `${data.name[node]}, rank ${data.rank[node]}`);

// list shows a page of items, and the next on request.
function list(items, make, page = 12, from = 0) {
  const rest = items.length - from - page, part = el("div", {}, ...items.slice(from, from + page).map(item => make(item)));
  const onclick = e => e.target.replaceWith(list(items, make, 200, from + page));
  if (rest > 0) part.append(el("button", { className: "link quiet", onclick }, `${number(rest)} more…`));
  return part;
}

function fill(id, heading, ...children) {
  $(id).hidden = false;
  $(id).replaceChildren(el("h2", {}, heading), ...children);
}

function neighbours(edges, node, side) {
  const found = new Set();
  for (let i = 0; i < edges.length; i += 2) if (edges[i + 1 - side] === node) found.add(edges[i + side]);
  return [...found];
}

// inspect shows the details of one node, or lists the nodes of a fold.
function inspect(nodes) {
  const node = state.selected = nodes[0] ?? -1;
  $("details").hidden = true;
  if (nodes.length > 1) {
    fill("details", `${number(nodes.length)} compute nodes`, list(nodes, link));
  } else if (node >= 0) {
    const text = column => data.strings[column[node]], instance = data.instances[data.instance[node]];
    const links = nodes => nodes.length > 0 && list(nodes, rankedLink, 6);
    const rows = Object.entries({
      type: text(data.type), value: text(data.value), on: rankName(data.rank[node]), wave: `${waveOf(node)}`,
      group: instance && data.groups[instance.group], key: instance?.key,
      cost: data.cost[node] >= 0 ? duration(data.cost[node]) : "not given",
      file: text(data.file) + (data.line[node] ? `:${data.line[node]}` : ""), source: text(data.source),
      meets: instance && links(members[data.instance[node]].filter(other => other !== node)),
      after: links(neighbours(data.edges, node, 0)), before: links(neighbours(data.edges, node, 1)),
      "put after": links(neighbours(data.added, node, 0)),
    }).filter(([, value]) => value);
    fill("details", data.name[node], el("dl", {}, ...rows.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)])));
  }
  if (node >= 0) $("details").scrollIntoView({ block: "nearest" });
  redraw();
}

let found = [];

function search() {
  const query = $("search").value.trim().toLowerCase(), has = s => s.toLowerCase().includes(query);
  const types = data.strings.map(has);
  state.matches = query ? data.name.map((name, node) => types[data.type[node]] || has(name)) : null;
  found = state.matches?.flatMap((match, node) => match ? [node] : []) ?? [];
  found.sort((a, b) => (data.name[b].length === query.length) - (data.name[a].length === query.length));
  fill("results", `${number(found.length)} found`, list(found, rankedLink, 6));
  $("results").hidden = !query;
  if (found.length > 0) graph.centre(found[0]);
  redraw();
}

function svg(tag, attributes, ...children) {
  const e = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const name in attributes) e.setAttribute(name, attributes[name]);
  e.append(...children);
  return e;
}

// orderDiagram shows each rank's ops in the order in which it takes them, and
// joins those that should meet. Ranks that disagree show as lines that cross.
function orderDiagram(finding) {
  const rows = ordersOf(finding).slice(0, 8).map(refs => refs.slice(0, 4));
  const pitch = 300 / Math.max(...rows.map(refs => refs.length)), w = pitch - 24;
  const chips = rows.flatMap((refs, row) => refs.map((ref, i) => ({ ...ref, first: i === 0, x: 72 + i * pitch, y: 4 + row * 54 })));
  const lines = chips.flatMap(a => {
    const b = chips.find(b => b.y > a.y && akin(a.node, b.node));
    return b ? [svg("line", { x1: a.x + w / 2, y1: a.y + 24, x2: b.x + w / 2, y2: b.y, stroke: RED, "stroke-width": 2 })] : [];
  });
  return svg("svg", { viewBox: `0 0 352 ${rows.length * 54 - 20}` }, ...lines, ...chips.map(chip => {
    const g = svg("g", {},
      svg("title", {}, chip.name),
      svg("text", { x: chip.first ? 0 : chip.x - 18, y: chip.y + 16, fill: QUIET }, chip.first ? rankName(chip.rank) : "→"),
      svg("rect", { x: chip.x, y: chip.y, width: w, height: 24, rx: 5, fill: chip.node >= 0 && isOp(chip.node) ? colourOf(chip.node) : QUIET }),
      svg("text", { x: chip.x + w / 2, y: chip.y + 16, fill: "#fff", "text-anchor": "middle" }, shorten(chip.name, w / 7)));
    g.onclick = () => chip.node >= 0 && goTo(chip.node);
    return g;
  }));
}

function listFindings() {
  $("findings").hidden = data.findings.length === 0;
  $("findings").className = data.verdict;
  $("findings").append(list([...data.findings.entries()], ([i, finding]) => {
    const onclick = () => change({ finding: i, rewritten: false, selected: -1 });
    const part = el("div", {}, el("h2", {}, sentence(finding.kind)));
    if (isAboutOrder(finding) && finding.nodes?.length > 1) part.append(orderDiagram(finding));
    part.append(el("p", {}, finding.message));
    if (finding.advice) part.append(el("p", {}, finding.advice));
    if (finding.nodes) part.append(el("button", { className: "link", onclick }, "Show on the graph"));
    return part;
  }));
}

function listGroups() {
  const groups = data.groups.map((name, group) => ({ name, group, ops: [] }));
  members.forEach((nodes, i) => nodes.length > 0 && groups[data.instances[i].group].ops.push(nodes[0]));
  const used = groups.filter(g => g.ops.length > 0);
  fill("groups", "Collectives by group", list(used, ({ name, group, ops }) => {
    const dot = el("i", { className: "dot" });
    dot.style.background = groupColour(group);
    ops.sort((a, b) => waveOf(a) - waveOf(b));
    return el("details", { open: used.length === 1 }, el("summary", {}, dot, `${name}: ${number(ops.length)}`),
      list(ops, node => link(node, `${data.instances[data.instance[node]].key || data.name[node]}, wave ${waveOf(node)}`), 8));
  }));
}

function listPlan() {
  const edges = Array.from({ length: data.added.length / 2 }, (_, i) => data.added.slice(2 * i, 2 * i + 2));
  fill("plan", "Rewrite", el("p", {}, sentence(data.plan) + "."), list(edges, ([from, to]) => el("button", {
    className: "link", onclick: () => { change({ rewritten: true }); goTo(to); },
  }, `${data.name[from]} → ${data.name[to]}, ${rankName(data.rank[to])}`), 4));
}

function listTimes() {
  if (data.timelines.length === 0) $("times").append(el("span", { className: "quiet" }, data.noTimes));
  for (const t of data.timelines) {
    $("times").append(el("button", { onclick: () => timeline.move(0, t.y - timeline.y) }, `${t.name} ${duration(t.time)}`));
  }
  if (data.costsAssumed) $("times").append(el("span", { className: "quiet" }, "from assumed costs"));
}

document.title = $("title").textContent = data.title;
$("verdict").textContent = $("verdict").className = data.verdict;
$("summary").textContent = data.summary;
$("rewritten").disabled = data.after.length === 0;
$("written").onclick = () => change({ rewritten: false });
$("rewritten").onclick = () => change({ rewritten: true });
$("fold").onchange = e => change({ folded: e.target.checked });
$("fit").onclick = () => { timeline.zoom = 1; graph.moved = false; change({}); };
$("search").oninput = search;
$("search").onkeydown = e => {
  if (e.key === "Enter" && found.length > 0) goTo(found[(found.indexOf(state.selected) + 1) % found.length]);
};
document.onkeydown = e => {
  if (e.key === "Escape") inspect([]);
  if (e.key === "/" && e.target !== $("search")) {
    e.preventDefault();
    $("search").focus();
  }
};
listFindings();
listPlan();
listTimes();
fill("assumptions", "Assumed", el("ul", {}, ...[...new Set(data.assumptions)].map(text => el("li", {}, text))));
timeline.arrange();
change({ rewritten: data.rewritten && data.after.length > 0 });
