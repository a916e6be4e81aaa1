// Where the graph's boxes go: a band for each rank, and a column for each wave.

const LETTERS = clamp(data.name.reduce((most, name) => Math.max(most, name.length), 0), 8, 21);
const BOX = { w: 7 * LETTERS + 12, h: 26, pitchX: 7 * LETTERS + 48, pitchY: 46, top: 26, pad: 18 };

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
    boxOf: node => boxes[boxOf[node]], edges: join(data.edges), added: state.rewritten ? join(plan().added) : [],
  };
}
