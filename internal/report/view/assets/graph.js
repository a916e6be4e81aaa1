// The graph: a band for each rank, and a column for each wave.

const LETTERS = clamp(data.name.reduce((most, name) => Math.max(most, name.length), 0), 8, 18);
const BOX = { w: 7 * LETTERS + 12, h: 26, pitchX: 7 * LETTERS + 48, pitchY: 46, top: 26, pad: 18 };
const MOST_EDGES = 3000; // in one frame; more would only be a smear

// columnsOf gives each node a column. Folding merges the compute between two
// waves that communicate; what a finding names stays apart.
function columnsOf() {
  const named = new Set(data.findings.flatMap(f => (f.nodes ?? []).map(ref => ref.node)));
  const apart = node => !state.folded || isOp(node) || named.has(node);
  const marked = [], places = new Int32Array(count);
  for (let node = 0; node < count; node++) marked[waveOf(node)] ||= apart(node);
  const before = Array.from(marked);
  for (let wave = 0, n = 0; wave < before.length; wave++) {
    before[wave] = n;
    if (marked[wave]) n++;
  }
  for (let node = 0; node < count; node++) {
    const wave = waveOf(node);
    places[node] = 2 * before[wave] + (apart(node) ? 1 : marked[wave] ? 2 : 0);
  }
  const used = new Map([...new Set(places)].sort((a, b) => a - b).map((place, column) => [place, column]));
  return { columnOf: places.map(place => used.get(place)), total: used.size, apart };
}

function layOut() {
  const { columnOf, total, apart } = columnsOf();
  const bands = [...new Set(data.rank)].sort((a, b) => a - b).map((rank, i) => ({ rank, odd: i % 2, rows: [0, 0], cells: new Map() }));
  const bandOf = new Map(bands.map(band => [band.rank, band]));
  const boxes = [], boxOf = new Int32Array(count), columns = Array.from({ length: total }, () => [Infinity, 0]);
  for (let node = 0; node < count; node++) {
    // Compute lies above communication, so that a chain of either is a straight line.
    const band = bandOf.get(data.rank[node]), column = columnOf[node], tier = +isOp(node), key = 2 * column + tier;
    const cell = band.cells.get(key) ?? { rows: 0 };
    band.cells.set(key, cell);
    if (apart(node) || cell.rows === 0) {
      cell.box = boxes.push({ nodes: [], band, tier, row: cell.rows++, x: 20 + column * BOX.pitchX }) - 1;
      band.rows[tier] = Math.max(band.rows[tier], cell.rows);
    }
    boxes[boxOf[node] = cell.box].nodes.push(node);
    columns[column] = [Math.min(columns[column][0], waveOf(node)), Math.max(columns[column][1], waveOf(node))];
  }
  let height = BOX.top;
  for (const band of bands) {
    band.y = height;
    height += band.h = (band.rows[0] + band.rows[1]) * BOX.pitchY + BOX.pad - 6;
  }
  for (const box of boxes) box.y = box.band.y + BOX.pad + (box.tier * box.band.rows[0] + box.row) * BOX.pitchY;
  const join = list => {
    const seen = new Set(), pairs = [];
    for (let i = 0; i < list.length; i += 2) {
      const from = boxOf[list[i]], to = boxOf[list[i + 1]], key = from * boxes.length + to;
      if (from !== to && !seen.has(key)) pairs.push([boxes[from], boxes[to]]);
      seen.add(key);
    }
    return pairs;
  };
  return {
    boxes, bands, columns, height: height + 16, width: total * BOX.pitchX + 40,
    boxOf: node => boxes[boxOf[node]], edges: join(data.edges), added: state.rewritten ? join(data.added) : [],
  };
}

// trace adds an edge to the path, and returns where its head goes. Within a
// column it bows out to the right if it runs down, and to the left if up.
function trace(c, a, b) {
  const y0 = a.y + BOX.h / 2, y1 = b.y + BOX.h / 2;
  const out = a.x < b.x || a.x === b.x && a.y < b.y ? 1 : -1, into = a.x === b.x ? out : -out;
  const x0 = a.x + BOX.w * (out > 0), x1 = b.x + BOX.w * (into > 0), reach = a.x === b.x ? 30 : 24;
  c.moveTo(x0, y0);
  if (Math.abs(a.x - b.x) > BOX.pitchX) {
    // It runs between the rows, lest it seem to join the boxes that it passes.
    const y = a.y - 6 - 4 * (Math.floor(a.x / BOX.pitchX) % 3);
    c.bezierCurveTo(x0 + out * 16, y0, x0 + out * 8, y, x0 + out * 32, y);
    c.lineTo(x1 + into * 32, y);
    c.bezierCurveTo(x1 + into * 12, y, x1 + into * 22, y1, x1, y1);
  } else {
    c.bezierCurveTo(x0 + out * reach, y0, x1 + into * reach, y1, x1, y1);
  }
  return [x1, y1, into];
}

function arrows(c, pairs, colour, width, dash = []) {
  c.strokeStyle = c.fillStyle = colour;
  c.lineWidth = width;
  c.setLineDash(dash);
  const heads = new Path2D(), size = 2 + width;
  for (const [a, b] of pairs) {
    c.beginPath();
    const [x, y, side] = trace(c, a, b);
    c.stroke();
    heads.moveTo(x, y);
    heads.lineTo(x + 2 * size * side, y - size);
    heads.lineTo(x + 2 * size * side, y + size);
  }
  c.fill(heads);
  c.setLineDash([]);
}

class GraphPane extends Pane {
  zooms = [0.12, 2];

  arrange() { this.layout = layOut(); }
  size() { return [this.layout.width * this.zoom, this.layout.height * this.zoom]; }

  // fit shows all of the graph, or as much as can still be read.
  fit() {
    this.zoom = clamp(Math.min(this.width / this.layout.width, this.height / this.layout.height), 0.85, 1.2);
  }

  resized() {
    if (!this.moved) this.reframe();
    this.draw();
  }

  // reframe fits the graph, and keeps in sight what the user looks at.
  reframe(keepZoom = false) {
    if (!keepZoom) this.fit();
    const focus = state.selected >= 0 ? state.selected : data.findings[state.finding]?.nodes?.[0].node;
    if (focus >= 0) this.centre(focus);
  }

  centre(node) {
    const box = this.layout.boxOf(node);
    this.x = (box.x + BOX.w / 2) * this.zoom - this.width / 2;
    this.y = (box.y + BOX.h / 2) * this.zoom - this.height / 2;
  }

  pick(x, y) {
    [x, y] = [x / this.zoom, y / this.zoom];
    const box = this.layout.boxes.find(b => x >= b.x && x <= b.x + BOX.w && y >= b.y && y <= b.y + BOX.h);
    return box && { nodes: box.nodes, title: label(box) };
  }

  paint(c) {
    const { layout, zoom } = this, left = this.x / zoom, top = this.y / zoom;
    const right = left + this.width / zoom, bottom = top + this.height / zoom;
    const shows = b => b.x + BOX.pitchX > left && b.x < right + 40 && b.y + BOX.h > top && b.y < bottom;
    const shown = pairs => pairs.filter(([a, b]) => shows(a) || shows(b)).slice(0, MOST_EDGES);
    const bands = layout.bands.filter(band => band.y + band.h > top && band.y < bottom);
    c.fillStyle = "#f4f6f9";
    for (const band of bands) if (!band.odd) c.fillRect(0, band.y * zoom - this.y, this.width + GUTTER, band.h * zoom);

    c.save();
    c.beginPath();
    c.rect(GUTTER, 0, this.width, this.height);
    c.clip();
    c.translate(GUTTER - this.x, -this.y);
    c.scale(zoom, zoom);
    const edges = shown(layout.edges), chosen = state.selected >= 0 && layout.boxOf(state.selected);
    arrows(c, edges, "#b3bcc9", 1);
    arrows(c, edges.filter(pair => pair.includes(chosen)), INK, 1.5);
    arrows(c, shown(layout.added), GREEN, 2, [5, 3]);
    this.painted = layout.boxes.filter(shows);
    for (const box of this.painted) paintBox(c, box, zoom);
    if (!state.rewritten) this.paintFinding(c);
    c.restore();

    for (const band of bands) {
      const y = clamp(BOX.top + 12, (band.y + BOX.pad + BOX.h / 2) * zoom - this.y, (band.y + band.h) * zoom - this.y - 10);
      if (band.h * zoom > 12) write(c, rankName(band.rank), 14, y, QUIET);
    }
    c.fillStyle = "#fff";
    c.fillRect(0, 0, this.width + GUTTER, Math.min(BOX.top * zoom, BOX.top));
    const stride = Math.ceil(0.7 / zoom), y = Math.min(BOX.top * zoom, BOX.top) / 2 + 2;
    for (let i = Math.floor(left / BOX.pitchX / stride) * stride; i < layout.columns.length && i * BOX.pitchX < right; i += stride) {
      const [first, last] = layout.columns[i], x = GUTTER + (20 + i * BOX.pitchX + BOX.w / 2) * zoom - this.x;
      write(c, first === last ? `wave ${first}` : `waves ${first}–${last}`, x, Math.max(y, 7), QUIET, "center", "11px");
    }
  }

  // paintFinding rings the finding's nodes, and draws the order in which each
  // rank takes them.
  paintFinding(c) {
    const finding = data.findings[state.finding];
    for (const refs of finding ? ordersOf(finding) : []) {
      const boxes = refs.filter(ref => ref.node >= 0).map(ref => this.layout.boxOf(ref.node));
      c.strokeStyle = RED;
      c.lineWidth = 2.5;
      for (const box of boxes) {
        c.beginPath();
        c.roundRect(box.x - 3, box.y - 3, BOX.w + 6, BOX.h + 6, 7);
        c.stroke();
      }
      if (isAboutOrder(finding)) arrows(c, boxes.slice(1).map((box, i) => [boxes[i], box]), RED, 2.5);
    }
  }
}

const isAboutOrder = finding => finding.kind === "race" || finding.kind === "deadlock";

// ordersOf splits a finding's nodes into runs on one rank.
function ordersOf(finding) {
  const runs = [];
  for (const ref of finding.nodes ?? []) {
    if (runs.at(-1)?.[0].rank !== ref.rank) runs.push([]);
    runs.at(-1).push(ref);
  }
  return runs;
}

const label = box => box.nodes.length > 1 ? `${number(box.nodes.length)} nodes` : data.name[box.nodes[0]];

function paintBox(c, box, zoom) {
  const first = box.nodes[0], op = isOp(first), chosen = box.nodes.some(node => akin(node, state.selected));
  c.globalAlpha = state.matches && !box.nodes.some(node => state.matches[node]) ? 0.2 : 1;
  c.fillStyle = op ? colourOf(first) : "#fff";
  c.strokeStyle = chosen ? INK : op ? c.fillStyle : "#98a3b3";
  c.lineWidth = chosen ? 3 : 1;
  for (const offset of box.nodes.length > 1 ? [3, 0] : [0]) {
    c.beginPath();
    c.roundRect(box.x + offset, box.y + offset, BOX.w, BOX.h, 5);
    c.fill();
    c.stroke();
  }
  if (zoom > 0.4) write(c, box.nodes.length > 1 ? label(box) : shorten(label(box), LETTERS), box.x + BOX.w / 2, box.y + BOX.h / 2 + 1, op ? "#fff" : INK, "center");
  c.globalAlpha = 1;
}
