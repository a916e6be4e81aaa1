// Who waits for whom: the root causes on top, and below each box the ranks that wait for it.

const CARD = { w: 264, h: 66, pitchX: 284, pitchY: 104, margin: 32, loop: 44 };

function placeCards() {
  const rows = [];
  for (const box of data.waits) (rows[box.depth] ??= []).push(box);
  const filled = rows.filter(Boolean), widest = Math.max(...filled.map(row => row.length));
  filled.forEach((row, depth) => {
    // Each goes under those that it waits for, so that few arrows cross.
    const under = box => (box.for ?? []).reduce((sum, i) => sum + (data.waits[i].x ?? 0), 0) / (box.for?.length || 1);
    row.sort((a, b) => under(a) - under(b)).forEach((box, i) => {
      box.x = CARD.margin + (i + (widest - row.length) / 2) * CARD.pitchX;
      box.y = CARD.margin + depth * CARD.pitchY;
    });
  });
  return [widest * CARD.pitchX + CARD.margin + CARD.loop, filled.length * CARD.pitchY + CARD.margin];
}

// waitArrow goes straight up to the row above, and arches over its own row. Any other closes
// a cycle or skips a row, and goes round the side.
function waitArrow(from, to) {
  const middle = CARD.w / 2, x0 = from.x + CARD.w, x1 = to.x + CARD.w + 3, out = Math.max(x0, x1) + CARD.loop;
  let d = `M${x0},${from.y + 46} C${out},${from.y + 46} ${out},${to.y + 20} ${x1},${to.y + 20}`;
  if (from.y - to.y === CARD.pitchY) {
    d = `M${from.x + middle},${from.y} L${to.x + middle + clamp((from.x - to.x) / 4, -100, 100)},${to.y + CARD.h + 3}`;
  } else if (from.y === to.y && from !== to) {
    const [y, bend] = from.x < to.x ? [from.y - 2, -32] : [from.y + CARD.h + 2, 32], [a, b] = [from.x + middle, to.x + middle];
    d = `M${a},${y} C${a},${y + bend} ${b},${y + bend} ${b},${y}`;
  }
  const blamed = Boolean(to.reason);
  return svg("path", { d, fill: "none", stroke: blamed ? RED : QUIET, "stroke-width": 2, "marker-end": `url(#head${+blamed})` });
}

function card(box) {
  const cut = (text, letters) => text.length > letters ? text.slice(0, letters - 1) + "…" : text;
  const ranks = box.ranks.length > 30 ? `${number(box.count)} ${box.ranks}` : box.ranks;
  const words = box.call ? [`in ${box.call}`, `of group ${box.group}`] : (box.reason || "waits for nobody").match(/.{1,40}(\s|$)/g);
  const g = svg("g", { class: box.reason ? "card suspect" : "card", transform: `translate(${box.x},${box.y})` },
    svg("title", {}, [box.ranks, box.reason, box.call, box.group].filter(Boolean).join("\n")),
    svg("rect", { width: CARD.w, height: CARD.h, rx: 6 }),
    svg("text", { x: 10, y: 20, "font-weight": 700 }, cut(ranks, 34)),
    ...words.slice(0, 2).map((line, i) => svg("text", { x: 10, y: 38 + 16 * i, "font-size": box.call && i ? 9 : 12 }, cut(line, 48))));
  g.onclick = () => box.node >= 0 && goTo(box.node);
  return g;
}

function drawWaits() {
  if (data.waits.length === 0) return;
  const [width, height] = placeCards();
  const heads = [QUIET, RED].map((fill, i) => svg("marker", { id: `head${i}`, viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 5, markerHeight: 5, orient: "auto" },
    svg("path", { d: "M0,0 L8,4 L0,8 z", fill })));
  const picture = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Who waits for whom" }, ...heads,
    ...data.waits.flatMap(box => (box.for ?? []).map(i => waitArrow(box, data.waits[i]))), ...data.waits.map(card));
  // It shrinks to the window only while it can be read, and then scrolls.
  Object.assign(picture.style, { maxWidth: `${width}px`, minWidth: `${0.75 * width}px` });
  $("waits").append(picture);
}
