// The predicted step: for each policy and rank, a track for compute and one for
// each lane. All share one scale, so that a shorter step looks shorter.

const TRACK = { h: 20, pitch: 22, head: 24, gap: 8 };

class TimelinePane extends Pane {
  zooms = [1, 1e7];
  tracks = [];
  longest = 1e-3;
  total = 0;

  arrange() {
    for (const timeline of data.timelines) {
      const ranks = new Map();
      for (const [node, rank, lane, start, end, critical] of timeline.spans ?? []) {
        if (!ranks.has(rank)) ranks.set(rank, [[]]);
        (ranks.get(rank)[lane + 1] ??= []).push({ node, start, end, critical });
      }
      timeline.y = this.total;
      this.total += TRACK.head;
      for (const [rank, lanes] of [...ranks].sort((a, b) => a[0] - b[0])) {
        lanes[0] = withBubbles(lanes[0], timeline.time);
        lanes.forEach((spans, i) => {
          this.tracks.push({ spans, y: this.total, name: i === 0 ? rankName(rank) : i === 1 ? "  comm" : `  comm ${i - 1}` });
          this.total += TRACK.pitch;
        });
        this.total += TRACK.gap;
      }
      this.longest = Math.max(this.longest, timeline.time);
    }
    this.canvas.parentNode.style.height = `${this.total ? this.total + 12 : 0}px`;
  }

  size() { return [this.width * this.zoom, this.total || 1]; }
  get pixelsPerMicro() { return (this.width * this.zoom - 24) / this.longest; }

  pick(x, y) {
    const at = x / this.pixelsPerMicro;
    const span = this.tracks.find(t => y >= t.y && y < t.y + TRACK.h)?.spans.find(s => at >= s.start && at <= s.end);
    return span && {
      nodes: span.node >= 0 ? [span.node] : [],
      title: `${span.idle ? "idle" : data.name[span.node] ?? ""}: ${duration(span.end - span.start)}, from ${duration(span.start)}`,
    };
  }

  paint(c) {
    const scale = this.pixelsPerMicro, toX = us => GUTTER + us * scale - this.x, right = GUTTER + this.width;
    for (const track of this.tracks) {
      const y = track.y - this.y;
      if (y < -TRACK.h || y > this.height) continue;
      write(c, track.name, 14, y + TRACK.h / 2, QUIET);
      // Spans thinner than a pixel are drawn only once they add up to one, so
      // that each kind keeps its share of the track.
      const owed = [0, 0];
      for (const span of track.spans) {
        const x0 = Math.max(toX(span.start), GUTTER), width = Math.min(toX(span.end), right) - x0, kind = +!span.idle;
        if (width < 0 || (owed[kind] += width) < 1) continue;
        owed[kind] %= 1;
        paintSpan(c, span, x0, y, Math.max(width, 1));
      }
    }
    data.timelines.forEach((t, i) => {
      const y = t.y - this.y, x = toX(t.bound), end = (data.timelines[i + 1]?.y ?? this.total) - this.y - TRACK.gap;
      write(c, t.name, 14, y + 11, INK, "left", "bold 12px");
      const caption = `${duration(t.time)}, with ${duration(t.exposed)} of communication exposed`, label = `bound ${duration(t.bound)}`;
      const left = Math.max(GUTTER, 26 + c.measureText(t.name).width);
      write(c, caption, left, y + 11, QUIET);
      if (x < GUTTER) return;
      // A short step's bound lies under the caption, so its label goes after that.
      const clear = left + c.measureText(caption + label).width + 18, top = x < clear ? TRACK.head : 4;
      c.fillStyle = GREEN;
      c.fillRect(x - 1, y + top, 2, end - y - top + 4);
      write(c, label, Math.max(x, clear) - 6, y + 11, GREEN, "right", "11px");
    });
  }
}

// withBubbles fills the gaps of a compute track.
function withBubbles(spans, time) {
  const filled = [];
  let now = 0;
  for (const span of [...spans, { start: time }]) {
    if (span.start > now) filled.push({ idle: true, node: -1, start: now, end: span.start });
    if (span.end !== undefined) filled.push(span);
    now = span.end;
  }
  return filled;
}

function paintSpan(c, span, x, y, width) {
  const op = span.node >= 0 && isOp(span.node), inner = width > 4 ? width - 1 : width;
  c.globalAlpha = state.matches && !state.matches[span.node] ? 0.25 : 1;
  c.fillStyle = span.idle ? "#ffd98a" : op ? colourOf(span.node) : "#cfd6e0";
  c.fillRect(x, y, inner, TRACK.h);
  c.fillStyle = c.strokeStyle = INK;
  c.lineWidth = 2;
  if (span.critical) c.fillRect(x, y + TRACK.h - 3, width, 3);
  if (akin(span.node, state.selected)) c.strokeRect(x, y, inner, TRACK.h);
  if (width > 30) {
    const idle = `idle ${duration(span.end - span.start)}`, letters = (width - 4) / 6.5;
    const text = span.idle ? (idle.length < letters ? idle : "idle") : shorten(data.name[span.node] ?? "", letters);
    write(c, text, x + width / 2, y + TRACK.h / 2, op ? "#fff" : span.idle ? "#6b4700" : INK, "center", "11px");
  }
  c.globalAlpha = 1;
}
