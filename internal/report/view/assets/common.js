// What the graph, the timeline and the side panel share.

const $ = id => document.getElementById(id);
const data = JSON.parse($("data").textContent);
for (const key in data) data[key] ??= []; // Go writes an empty list as null
for (const plan of data.plans) plan.added ??= [];
const count = data.name.length;

const INK = "#1c2430", QUIET = "#5d6877", RED = "#d1242f", GREEN = "#1a7f37", GUTTER = 84;
const PALETTE = ["#2f6fd0", "#8250df", "#0f8a8a", "#b5428f", "#5f7a1f", "#8a5a2b", "#27347a", "#b35900"], SLATE = "#6b7a8c";

const state = { rewritten: false, plan: 0, folded: count > 60, selected: -1, wholeFold: false, finding: 0, matches: null, waits: false };
const suspects = new Set(data.suspects.flatMap(s => s.drawn ?? [])), missing = new Set(data.missing);
const plan = () => data.plans[state.plan] ?? { added: [] };

// groupsInOrder holds the groups in use, those of the finding first. No two share a colour but SLATE.
let groupsInOrder = [], colours = new Map();

function colourGroups() {
  const named = (data.findings[state.finding]?.nodes ?? []).map(ref => data.instances[data.instance[ref.node]]?.group);
  const used = data.instances.map(instance => instance.group).sort((a, b) => a - b);
  groupsInOrder = [...new Set([...named, ...used])].filter(group => group !== undefined);
  colours = new Map(groupsInOrder.map((group, i) => [group, PALETTE[i] ?? SLATE]));
}

const groupColour = group => colours.get(group);
const isOp = node => data.instance[node] >= 0;
const colourOf = node => groupColour(data.instances[data.instance[node]].group);
const waveOf = node => (state.rewritten ? plan().wave : data.wave)[node];
const rankName = rank => rank === -2 ? "every rank" : rank === -1 ? "no rank" : `rank ${rank}`;
const number = n => n.toLocaleString("en");
const duration = us => us >= 1e6 ? `${+(us / 1e6).toPrecision(4)} s` : us >= 1e3 ? `${+(us / 1e3).toPrecision(4)} ms` : `${+us.toPrecision(4)} µs`;
const sentence = s => s[0].toUpperCase() + s.slice(1);
const clamp = (v, low, high) => Math.max(low, Math.min(v, high));
const akin = (a, b) => a >= 0 && b >= 0 && (a === b || isOp(a) && data.instance[a] === data.instance[b]);

// el makes an element. Strings among its children become text, never markup.
function el(tag, properties, ...children) {
  const e = Object.assign(document.createElement(tag), properties);
  e.append(...children);
  return e;
}

// shorten keeps a name's end, which is where names differ.
function shorten(name, letters) {
  return name.length <= letters ? name : letters < 4 ? "" : "…" + name.slice(1 - Math.floor(letters));
}

function svg(tag, attributes, ...children) {
  const e = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const name in attributes) e.setAttribute(name, attributes[name]);
  e.append(...children);
  return e;
}

function write(c, text, x, y, colour, align = "left", font = "12px") {
  c.font = `${font} system-ui, sans-serif`;
  c.fillStyle = colour;
  c.textAlign = align;
  c.textBaseline = "middle";
  c.fillText(text, x, y);
}

// A Pane is a window on a drawing of any size. Only what it shows is painted.
// Subclasses give size(), paint(context) and pick(x, y), in pixels of the drawing.
class Pane {
  x = 0;
  y = 0;
  zoom = 1;
  moved = false; // by the user

  constructor(id) {
    const canvas = this.canvas = $(id).firstElementChild;
    this.sliders = ["across", "down"].map((name, axis) => el("input", {
      type: "range", className: name, min: 0, step: "any", ariaLabel: `Scroll ${name}`,
      oninput: e => { const by = e.target.value - this["xy"[axis]]; this.move(axis ? 0 : by, axis ? by : 0); },
    }));
    $(id).append(...this.sliders);
    const under = e => {
      const frame = canvas.getBoundingClientRect(), x = e.clientX - frame.left - GUTTER;
      return x < 0 ? null : this.pick(this.x + x, this.y + e.clientY - frame.top);
    };
    let dragged = 0;
    canvas.onpointerdown = e => { dragged = 0; canvas.setPointerCapture(e.pointerId); };
    canvas.onpointermove = e => {
      if (e.buttons) {
        dragged += Math.abs(e.movementX) + Math.abs(e.movementY);
        this.move(-e.movementX, -e.movementY);
      } else {
        const hit = under(e);
        canvas.title = hit?.title ?? "";
        canvas.style.cursor = hit ? "pointer" : "";
      }
    };
    canvas.onclick = e => dragged < 5 && inspect(under(e)?.nodes ?? []);
    canvas.addEventListener("wheel", e => {
      e.preventDefault();
      if (e.ctrlKey || e.metaKey) this.scale(Math.exp(-clamp(e.deltaY, -50, 50) / 150), e.offsetX - GUTTER, e.offsetY);
      else if (e.shiftKey || this.sliders[1].hidden) this.move(e.deltaX + e.deltaY, 0);
      else this.move(e.deltaX, e.deltaY);
    }, { passive: false });
    new ResizeObserver(() => this.resized()).observe(canvas);
  }

  get width() { return this.canvas.clientWidth - GUTTER; }
  get height() { return this.canvas.clientHeight; }

  resized() { this.draw(); }

  move(dx, dy) {
    this.moved = true;
    this.x += dx;
    this.y += dy;
    this.draw();
    this.settle(+(Math.abs(dy) > Math.abs(dx)));
  }

  settle() {}

  // scale zooms about a point of the window.
  scale(factor, x, y) {
    const before = this.size();
    this.zoom = clamp(this.zoom * factor, ...this.zooms);
    const [across, down] = this.size().map((size, axis) => size / before[axis] - 1);
    this.move((this.x + x) * across, (this.y + y) * down);
  }

  draw() {
    if (this.canvas.clientWidth === 0) return; // it is hidden
    const { canvas } = this, ratio = devicePixelRatio, [w, h] = this.size();
    [w - this.width, h - this.height].forEach((room, axis) => {
      const at = this["xy"[axis]] = clamp(this["xy"[axis]], 0, room);
      Object.assign(this.sliders[axis], { hidden: room < 2, max: Math.max(room, 0), value: at });
    });
    canvas.width = canvas.clientWidth * ratio;
    canvas.height = canvas.clientHeight * ratio;
    const c = canvas.getContext("2d");
    c.scale(ratio, ratio);
    this.paint(c);
  }
}
