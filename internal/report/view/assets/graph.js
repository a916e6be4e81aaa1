// The graph, as it is painted.

const MOST_EDGES = 3000; // in one frame; more would only be a smear
const LEGIBLE = 0.4; // the least zoom at which names are written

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
  arrange() { this.layout = layOut(); }

  // Once names are too small to read, an axis that already fits shrinks no further.
  // So a graph that is a thousand times wider than high still fills the window.
  get fits() { return [this.width / this.layout.width, this.height / this.layout.height]; }
  get scales() { return this.fits.map(fit => Math.max(this.zoom, Math.min(fit, LEGIBLE))); }
  get zooms() { return [Math.min(...this.fits, LEGIBLE), 2]; }
  size() { return [this.layout.width * this.scales[0], this.layout.height * this.scales[1]]; }

  fit() {
    this.zoom = Math.min(...this.fits, 1.2);
    this.move(0, 0);
  }

  resized() {
    if (!this.moved) this.reframe();
    this.draw();
  }

  // reframe shows as much as can be read, and keeps in sight what the user looks at.
  reframe(keepZoom = false) {
    if (!keepZoom) this.zoom = clamp(Math.min(...this.fits), 0.85, 1.2);
    const focus = state.selected >= 0 ? state.selected : data.missing[0] ?? data.findings[state.finding]?.nodes?.[0].node;
    if (focus >= 0) this.centre(focus);
  }

  centre(node) {
    const box = this.layout.boxOf(node), [sx, sy] = this.scales;
    this.x = (box.x + BOX.w / 2) * sx - this.width / 2;
    this.y = (box.y + BOX.h / 2) * sy - this.height / 2;
  }

  // inSight returns whether a box is within the window, along each axis.
  inSight(box) {
    const [sx, sy] = this.scales, x = box.x * sx - this.x, y = box.y * sy - this.y;
    return [x + BOX.w * sx > 0 && x < this.width, y + BOX.h * sy > BOX.top * Math.min(sy, 1) && y < this.height];
  }

  // settle follows the graph if a move along one axis leaves it behind on the other.
  settle(axis) {
    const { boxes } = this.layout;
    if (boxes.some(box => this.inSight(box).every(Boolean))) return;
    const other = 1 - axis, name = "xy"[other], scale = this.scales[other], size = [this.width, this.height][other];
    const offset = box => box[name] * scale - this[name] - size / 2;
    const nearest = boxes.reduce((best, box) =>
      this.inSight(box)[axis] && !(best && Math.abs(offset(best)) <= Math.abs(offset(box))) ? box : best, null);
    if (!nearest) return;
    this[name] += offset(nearest);
    this.draw();
  }

  pick(x, y) {
    const [sx, sy] = this.scales, slack = 1 / sx;
    [x, y] = [x / sx, y / sy];
    const box = this.layout.boxes.find(b => x >= b.x - slack && x <= b.x + BOX.w && y >= b.y && y <= b.y + BOX.h);
    return box && { nodes: box.nodes, title: label(box) };
  }

  paint(c) {
    const { layout } = this, [sx, sy] = this.scales, left = this.x / sx, top = this.y / sy;
    const right = left + this.width / sx, bottom = top + this.height / sy;
    const shows = b => b.x + BOX.pitchX > left && b.x < right + 40 && b.y + BOX.h > top && b.y < bottom;
    const shown = pairs => pairs.filter(([a, b]) => shows(a) || shows(b)).slice(0, MOST_EDGES);
    const bands = layout.bands.filter(band => band.y + band.h > top && band.y < bottom);
    for (const band of bands) {
      c.fillStyle = suspects.has(band.rank) ? "#ffe9e9" : band.odd ? "#fff" : "#f4f6f9";
      c.fillRect(0, band.y * sy - this.y, this.width + GUTTER, band.h * sy);
    }

    c.save();
    c.beginPath();
    c.rect(GUTTER, 0, this.width, this.height);
    c.clip();
    c.translate(GUTTER - this.x, -this.y);
    c.scale(sx, sy);
    const tiny = Math.min(sx, sy) < 0.1, edges = tiny ? [] : shown(layout.edges);
    const chosen = state.selected >= 0 && layout.boxOf(state.selected), near = edges.filter(pair => pair.includes(chosen));
    arrows(c, edges, "#b3bcc9", 1);
    arrows(c, near, INK, 1.5);
    if (!tiny) arrows(c, shown(layout.added), GREEN, 2, [5, 3]);
    this.painted = layout.boxes.filter(shows);
    const clear = new Set([chosen, ...near.flat()]);
    for (const box of this.painted) {
      c.globalAlpha = state.matches && !clear.has(box) && !box.nodes.some(node => state.matches[node]) ? 0.2 : 1;
      if (tiny) paintSpeck(c, box, sx, sy);
      else paintBox(c, box, this.zoom);
    }
    c.globalAlpha = 1;
    if (!state.rewritten) this.paintFinding(c, tiny);
    c.restore();
    this.paintRanks(c, bands, sy);
    this.paintWaves(c, left, right);
  }

  // paintRanks labels as many bands as there is room for, and the suspects first.
  paintRanks(c, bands, sy) {
    const taken = [];
    for (const band of [...bands].sort((a, b) => suspects.has(b.rank) - suspects.has(a.rank))) {
      const end = (band.y + band.h) * sy - this.y, alike = data.alike[band.rank], suspect = suspects.has(band.rank);
      const line = (band.y + BOX.pad + BOX.h / 2) * sy - this.y - (alike ? 7 * Math.min(sy, 1) : 0);
      const y = Math.min(Math.max(line, Math.min(BOX.top * Math.min(sy, 1) + 10, end - 7)), this.height - 7);
      if (y < 7 || taken.some(other => Math.abs(other - y) < 14)) continue;
      taken.push(y);
      write(c, rankName(band.rank), 8, y, suspect ? RED : QUIET, "left", suspect ? "bold 12px" : "12px");
      if (alike && end - y > 19) write(c, `+ ${number(alike.count - 1)} alike`, 8, y + 14, QUIET, "left", "10px");
    }
    this.labelled = taken.length;
  }

  paintWaves(c, left, right) {
    const { columns } = this.layout, [sx, sy] = this.scales, height = clamp(BOX.top * sy, 12, BOX.top);
    c.fillStyle = "#fff";
    c.fillRect(GUTTER, 0, this.width, height);
    const stride = Math.ceil(80 / BOX.pitchX / sx);
    for (let i = Math.floor(left / BOX.pitchX / stride) * stride; i < columns.length && i * BOX.pitchX < right; i += stride) {
      const [first, last] = columns[i], x = GUTTER + (20 + i * BOX.pitchX + BOX.w / 2) * sx - this.x;
      write(c, first === last ? `wave ${first}` : `waves ${first}–${last}`, x, height / 2 + 1, QUIET, "center", "11px");
    }
  }

  // paintFinding rings the finding's nodes. For a cycle it draws the order in which each rank takes
  // them, and goes on from each rank's last to the member that this one waits to meet.
  paintFinding(c, tiny) {
    const finding = data.findings[state.finding], [sx, sy] = this.scales;
    // Where the picture of waits shows a hang, the calls that a finding names are those of ranks that only wait.
    const blamed = ref => ref.node >= 0 && (data.waits.length === 0 || suspects.size === 0 || suspects.has(data.rank[ref.node]));
    const runs = (finding ? ordersOf(finding) : []).map(refs => refs.filter(blamed).map(ref => this.layout.boxOf(ref.node)))
      .filter(boxes => boxes.length > 0);
    c.strokeStyle = c.fillStyle = RED;
    c.lineWidth = 2.5;
    for (const box of runs.flat()) {
      c.beginPath();
      c.roundRect(box.x - 3, box.y - 3, BOX.w + 6, BOX.h + 6, 7);
      if (tiny) c.fillRect(box.x, box.y, Math.max(BOX.w, 4 / sx), Math.max(BOX.h, 4 / sy));
      else c.stroke();
    }
    this.cycle = [];
    if (!finding || !isAboutOrder(finding) || tiny) return;
    const steps = runs.flatMap(boxes => boxes.slice(1).map((box, i) => [boxes[i], box]));
    const across = runs.map((boxes, i) => [boxes.at(-1), runs[(i + 1) % runs.length][0]]).filter(([a, b]) => a !== b);
    arrows(c, steps, RED, 2.5);
    spans(c, across);
    this.cycle = [...steps, ...across];
  }
}

// spans draws dashed arrows between ranks. Two that join the same boxes keep to their own sides.
function spans(c, pairs) {
  c.strokeStyle = c.fillStyle = RED;
  c.lineWidth = 2;
  arrows(c, pairs.filter(([a, b]) => a.y === b.y), RED, 2, [6, 4]);
  for (const [a, b] of pairs.filter(([a, b]) => a.y !== b.y)) {
    const down = a.y < b.y, side = BOX.w / 2 + (down ? 12 : -12);
    const x0 = a.x + side, y0 = a.y + (down ? BOX.h + 3 : -3), x1 = b.x + side, y1 = b.y + (down ? -4 : BOX.h + 4);
    const turn = Math.atan2(y1 - y0, x1 - x0);
    c.setLineDash([6, 4]);
    c.beginPath();
    c.moveTo(x0, y0);
    c.lineTo(x1, y1);
    c.stroke();
    c.setLineDash([]);
    c.beginPath();
    c.moveTo(x1, y1);
    for (const wing of [-0.45, 0.45]) c.lineTo(x1 - 10 * Math.cos(turn + wing), y1 - 10 * Math.sin(turn + wing));
    c.fill();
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

function label(box) {
  if (box.nodes.length === 1) return data.name[box.nodes[0]];
  return !state.wholeFold && box.nodes.includes(state.selected) ? data.name[state.selected] : `${number(box.nodes.length)} nodes`;
}

function paintBox(c, box, zoom) {
  const first = box.nodes[0], op = isOp(first), chosen = box.nodes.some(node => akin(node, state.selected));
  const absent = missing.has(first), solid = op && !absent;
  c.fillStyle = solid ? colourOf(first) : "#fff";
  c.strokeStyle = absent ? RED : chosen ? INK : op ? c.fillStyle : "#98a3b3";
  c.lineWidth = chosen ? 3 : absent ? 2 : 1;
  c.setLineDash(absent ? [5, 3] : []);
  for (const offset of box.nodes.length > 1 ? [3, 0] : [0]) {
    c.beginPath();
    c.roundRect(box.x + offset, box.y + offset, BOX.w, BOX.h, 5);
    c.fill();
    c.stroke();
  }
  c.setLineDash([]);
  if (zoom <= LEGIBLE) return;
  write(c, shorten(label(box), LETTERS), box.x + BOX.w / 2, box.y + BOX.h / 2 + 1, solid ? "#fff" : absent ? RED : INK, "center");
  if (absent) write(c, "missing", box.x + BOX.w / 2, box.y - 7, RED, "center", "10px");
}

// paintSpeck draws a box that is too small for an outline, at least a pixel wide.
function paintSpeck(c, box, sx, sy) {
  const first = box.nodes[0];
  c.fillStyle = missing.has(first) ? RED : isOp(first) ? colourOf(first) : "#b3bcc9";
  c.fillRect(box.x, box.y, Math.max(BOX.w, 1 / sx), Math.max(BOX.h, 1 / sy));
}
