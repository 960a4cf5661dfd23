// The timeline and the flame graph of the HTML report. Names come from traced programs, so they
// only ever become a node's text or are painted.
/* global d3 */
"use strict";

/**
 * As html_data.cc writes it. A lane's `pieces` are rows of start, end, state, stack, words and
 * waker; `samples` of time, lane, stack and weight; `nodes` of parent and name.
 * @typedef {{name: string, process: number, pieces: number[]}} Lane
 * @typedef {{start: number, end: number, stalled: boolean, lanes: Lane[], samples: number[],
 *   nodes: number[], names: string[]}} Data
 * @typedef {{data: number, value: number, depth: number, height: number, x0: number, x1: number,
 *   parent: Frame | null, children?: Frame[]}} Frame
 */

const [START, END, STATE, STACK, WORDS, WAKER, PIECE] = [0, 1, 2, 3, 4, 5, 6];
const [TIME, LANE, SAMPLED, WEIGHT, SAMPLE] = [0, 1, 2, 3, 4];
const STATES = ["running", "mixed", "waiting", "stuck", "starved"];
const FIRST_WAIT = 2;
const ROW = 18;
const GUTTER = 190;
const TALLEST_LANES = 360;
const DEEPEST_FLAME = 400;
const MOST_ARROWS = 300;

/** @param {string} id */
const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {string} id */
const input = (id) => /** @type {HTMLInputElement} */ (part(id));
/** @param {string} name */
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

/** @type {Data} */
const data = JSON.parse(part("data").textContent || "");
/** @param {number} node */
const parentOf = (node) => data.nodes[2 * node];
/** @param {number} node */
const nameOf = (node) => data.names[data.nodes[2 * node + 1]];

/** @param {number} microseconds */
const duration = (microseconds) => (microseconds ? `${d3.format(".4~s")(microseconds / 1e6)}s` : "0");

/**
 * Sizes the canvas in `holder`, and clears it.
 * @param {HTMLElement} holder
 * @param {number} height
 */
function brushFor(holder, height) {
  const canvas = /** @type {HTMLCanvasElement} */ (holder.firstElementChild);
  const width = holder.clientWidth;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "12px ui-monospace, monospace";
  context.textBaseline = "middle";
  return context;
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {string} text
 * @param {number} x
 * @param {number} y The top of the row.
 * @param {number} width
 */
function label(context, text, x, y, width) {
  const room = Math.floor((width - 6) / 7.3);
  if (room > 2) context.fillText(text.length > room ? `${text.slice(0, room - 1)}…` : text, x + 3, y + ROW / 2);
}

/**
 * @param {HTMLElement} holder
 * @param {number} row
 */
function scrollToRow(holder, row) {
  holder.scrollTop = Math.max(Math.min(holder.scrollTop, row * ROW), (row + 1) * ROW - holder.clientHeight);
}

/**
 * @param {HTMLElement} holder
 * @param {Record<string, () => void>} actions
 */
function onKeys(holder, actions) {
  holder.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !(event.key in actions)) return;
    event.preventDefault();
    actions[event.key]();
  });
}

class Timeline {
  /** @param {() => void} changed Called when the span or the thread is another. */
  constructor(changed) {
    this.changed = changed;
    this.holder = part("lanes");
    this.canvas = d3.select(this.holder.firstElementChild);
    this.whole = d3.scaleLinear().domain([data.start, Math.max(data.end, data.start + 1)]);
    this.x = this.whole;
    this.lane = 0;
    /** Where the chosen piece begins in its lane's list, or -1. */
    this.piece = -1;
    this.height = Math.min(data.lanes.length * ROW, TALLEST_LANES);
    /** @type {HTMLElement} */ (this.holder.lastElementChild).style.height = `${data.lanes.length * ROW - this.height}px`;
    this.zoom = d3.zoom().filter(() => (d3.event.type === "wheel" ? d3.event.ctrlKey : !d3.event.button));
    this.zoom.on("zoom", () => {
      this.x = d3.event.transform.rescaleX(this.whole);
      this.draw();
      changed();
    });
    this.brush = d3.brushX().on("end", () => {
      if (!d3.event.selection) return;
      const [from, to] = d3.event.selection.map(this.x.invert);
      this.chooser.call(this.brush.move, null);
      this.show(from, to);
    });
    this.axis = d3.select("#axis").append("g").attr("transform", "translate(0,24)");
    this.chooser = d3.select("#axis").append("g");
    this.canvas.call(this.zoom).on("click", () => this.pick(d3.mouse(this.canvas.node())));
    this.holder.addEventListener("scroll", () => this.draw());
    this.listen();
    this.resize();
  }

  listen() {
    const scale = (/** @type {number} */ factor) => () => this.zoom.scaleBy(this.canvas, factor);
    const move = (/** @type {number} */ share) => () =>
      this.zoom.translateBy(this.canvas, (share * this.holder.clientWidth) / d3.zoomTransform(this.canvas.node()).k, 0);
    const all = () => this.show(data.start, data.end);
    part("zoom-in").onclick = scale(2);
    part("zoom-out").onclick = scale(0.5);
    part("zoom-all").onclick = all;
    onKeys(this.holder, {
      "+": scale(2), "=": scale(2), "-": scale(0.5), 0: all, Home: all,
      ArrowLeft: move(0.2), ArrowRight: move(-0.2),
      ArrowUp: () => this.choose(Math.max(this.lane - 1, 0), -1),
      ArrowDown: () => this.choose(Math.min(this.lane + 1, data.lanes.length - 1), -1),
      n: () => this.step(PIECE), p: () => this.step(-PIECE),
      w: () => this.followWaker(), Enter: () => this.fit(),
    });
  }

  resize() {
    const [from, to] = this.x.domain();
    const right = Math.max(this.holder.clientWidth - 12, GUTTER + 1);
    const extent = [[GUTTER, 0], [right, 26]];
    this.whole.range([GUTTER, right]);
    this.zoom.extent(extent).translateExtent(extent).scaleExtent([1, Math.max((data.end - data.start) / 20, 1)]);
    this.chooser.call(this.brush.extent(extent));
    this.show(from, to);
  }

  /**
   * @param {number} from
   * @param {number} to
   */
  show(from, to) {
    const [first, last] = this.whole.domain();
    const length = Math.min(Math.max(to - from, 20), last - first);
    const start = Math.min(Math.max(from, first), last - length);
    const factor = (last - first) / length;
    this.canvas.call(this.zoom.transform, d3.zoomIdentity.translate(GUTTER - factor * this.whole(start), 0).scale(factor));
  }

  /**
   * The last piece of a lane that begins by `time`, or -1.
   * @param {number} lane
   * @param {number} time
   */
  pieceAt(lane, time) {
    const pieces = data.lanes[lane].pieces;
    let at = pieces.length - PIECE;
    while (at >= 0 && pieces[at + START] > time) at -= PIECE;
    return Math.max(at, -1);
  }

  /** @param {[number, number]} point */
  pick([x, y]) {
    const lane = Math.floor((y + this.holder.scrollTop) / ROW);
    if (lane >= data.lanes.length) return;
    const at = x < GUTTER ? -1 : this.pieceAt(lane, this.x.invert(x));
    this.choose(lane, at >= 0 && this.x(data.lanes[lane].pieces[at + END]) + 2 >= x ? at : -1);
  }

  /** @param {number} stride */
  step(stride) {
    const pieces = data.lanes[this.lane].pieces;
    let at = this.piece >= 0 ? this.piece + stride : Math.max(this.pieceAt(this.lane, this.x.domain()[stride > 0 ? 0 : 1]), 0);
    while (at >= 0 && at < pieces.length && pieces[at + STATE] < FIRST_WAIT) at += stride;
    if (at < 0 || at >= pieces.length) return;
    const [from, to] = this.x.domain();
    const centre = pieces[at + END] < from ? pieces[at + END] : pieces[at + START] > to ? pieces[at + START] : null;
    if (centre !== null) this.show(centre - (to - from) / 2, centre + (to - from) / 2);
    this.choose(this.lane, at);
  }

  /** To what the waker spent most of the wait on. */
  followWaker() {
    const own = data.lanes[this.lane].pieces.slice(this.piece, this.piece + PIECE);
    if (this.piece >= 0 && own[WAKER] >= 0) this.chooseLongest(own[WAKER], own[START], own[END], 0);
  }

  /**
   * @param {number} lane
   * @param {number} from
   * @param {number} to
   * @param {number} leastState
   */
  chooseLongest(lane, from, to, leastState) {
    const pieces = data.lanes[lane].pieces;
    let [best, longest] = [-1, 0];
    for (let at = 0; at < pieces.length; at += PIECE) {
      const length = Math.min(pieces[at + END], to) - Math.max(pieces[at + START], from);
      if (length > longest && pieces[at + STATE] >= leastState) [best, longest] = [at, length];
    }
    this.choose(lane, best);
  }

  fit() {
    const [from, to] = data.lanes[this.lane].pieces.slice(this.piece, this.piece + PIECE);
    if (this.piece >= 0) this.show(from - (to - from) / 10, to + (to - from) / 10);
  }

  /**
   * @param {number} lane
   * @param {number} piece
   */
  choose(lane, piece) {
    Object.assign(this, { lane, piece });
    let text = `${data.lanes[lane].name}, of ${nameOf(data.lanes[lane].process)}`;
    if (piece >= 0) {
      const own = data.lanes[lane].pieces.slice(piece, piece + PIECE);
      const what = own[STATE] >= FIRST_WAIT ? data.names[own[WORDS]] : ["running", "running, with short waits"][own[STATE]];
      text += `: from ${duration(own[START])}, ${duration(own[END] - own[START])} ${what}`;
      if (own[WAKER] >= 0) text += `; woken by ${data.lanes[own[WAKER]].name}`;
      const names = [];
      for (let node = parentOf(own[STACK]); parentOf(node) !== 0; node = parentOf(node)) names.push(nameOf(node));
      if (names.length) text += `\nin ${names.join(" < ")}`;
    }
    part("wait").textContent = text;
    scrollToRow(this.holder, lane);
    this.draw();
    this.changed();
  }

  draw() {
    const [from, to] = this.x.domain();
    part("span").textContent = `${duration(from)} to ${duration(Math.round(to))}`;
    this.axis.call(d3.axisTop(this.x).ticks(this.holder.clientWidth / 130).tickFormat(duration));
    const context = brushFor(this.holder, this.height);
    context.translate(0, -this.holder.scrollTop);
    const first = Math.floor(this.holder.scrollTop / ROW);
    const lanes = d3.range(first, Math.min(first + this.height / ROW + 1, data.lanes.length));
    context.fillStyle = colour("shade");
    context.fillRect(0, this.lane * ROW, this.holder.clientWidth, ROW);
    context.fillStyle = colour("ink");
    for (const lane of lanes) label(context, data.lanes[lane].name, 0, lane * ROW, GUTTER);
    context.beginPath();
    context.rect(GUTTER, first * ROW, this.whole.range()[1] - GUTTER + 1, this.height + ROW);
    context.clip();
    const wakings = lanes.flatMap((/** @type {number} */ lane) => this.drawLane(context, lane));
    this.drawSamples(context, first, first + lanes.length);

    context.strokeStyle = colour("dim");
    if (wakings.length <= MOST_ARROWS) for (const [lane, at] of wakings) this.drawWaking(context, lane, at);
    context.fillStyle = colour("bad");
    context.fillRect(this.x(0) - 1, first * ROW, 2, this.height + ROW);
    if (this.piece < 0) return;
    const pieces = data.lanes[this.lane].pieces;
    const [left, right] = [START, END].map((end) => this.place(pieces[this.piece + end]));
    Object.assign(context, { strokeStyle: colour("accent"), lineWidth: 2 });
    context.strokeRect(left, this.lane * ROW + 1, Math.max(right - left, 2), ROW - 2);
    if (pieces[this.piece + WAKER] >= 0) this.drawWaking(context, this.lane, this.piece);
  }

  /** @param {number} time */
  place(time) {
    const [left, right] = this.x.range();
    return Math.min(Math.max(this.x(time), left - 4), right + 4);
  }

  /**
   * Returns the lane and the place of each wait in view that a thread ended.
   * @param {CanvasRenderingContext2D} context
   * @param {number} lane
   */
  drawLane(context, lane) {
    const [from, to] = this.x.domain();
    const pieces = data.lanes[lane].pieces;
    const paints = STATES.map(colour);
    const wakings = [];
    let painted = -Infinity;
    for (let at = 0; at < pieces.length && pieces[at + START] <= to; at += PIECE) {
      if (pieces[at + END] < from) continue;
      const [left, right] = [this.place(pieces[at + START]), this.place(pieces[at + END])];
      if (pieces[at + WAKER] >= 0 && right - left > 3) wakings.push([lane, at]);
      if (right < painted) continue;
      const start = Math.max(left, Math.min(painted, left + 1));
      painted = Math.max(right, start + 0.75);
      context.fillStyle = paints[pieces[at + STATE]];
      context.fillRect(start, lane * ROW + 3, painted - start, ROW - 6);
    }
    return wakings;
  }

  /**
   * They are all that the long history, or a recording without scheduling, has of a thread that ran.
   * @param {CanvasRenderingContext2D} context
   * @param {number} first
   * @param {number} end
   */
  drawSamples(context, first, end) {
    const [from, to] = this.x.domain();
    const painted = new Map();
    context.fillStyle = colour("running");
    for (let at = 0; at < data.samples.length; at += SAMPLE) {
      const [time, lane] = [data.samples[at + TIME], data.samples[at + LANE]];
      if (lane < first || lane >= end || time < from || time > to) continue;
      const x = Math.round(this.x(time));
      if (painted.get(lane) !== x) context.fillRect(x, (lane + 1) * ROW - 5, 1, 4);
      painted.set(lane, x);
    }
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {number} lane
   * @param {number} at
   */
  drawWaking(context, lane, at) {
    const pieces = data.lanes[lane].pieces;
    const x = this.place(pieces[at + END]);
    const [source, target] = [pieces[at + WAKER], lane].map((row) => (row + 0.5) * ROW);
    const back = target + 5 * Math.sign(source - target);
    context.stroke(new Path2D(`M${x},${source}V${target}M${x - 3},${back}L${x},${target}L${x + 3},${back}`));
  }
}

class Flame {
  /** @param {Timeline} timeline */
  constructor(timeline) {
    this.timeline = timeline;
    this.holder = part("flame");
    /** @type {Map<number, Frame>} By node. */
    this.frames = new Map();
    this.own = new Float64Array(data.nodes.length / 2);
    /** The nodes that fill the width, and that the keys are on. */
    this.widened = 0;
    this.chosen = 0;
    const canvas = d3.select(this.holder.firstElementChild);
    const pointed = () => this.frameAt(d3.mouse(canvas.node()));
    canvas.on("click", () => this.choose(pointed(), true)).on("mousemove", () => this.describe(pointed()));
    onKeys(this.holder, {
      ArrowUp: () => this.choose(this.frame(this.chosen).parent),
      ArrowDown: () => this.choose((this.frame(this.chosen).children || [])[0]),
      ArrowLeft: () => this.sidestep(-1), ArrowRight: () => this.sidestep(1),
      Enter: () => this.choose(this.frame(this.chosen), true),
      Escape: () => this.choose(this.frame(0), true),
      "/": () => input("search").focus(),
    });
    for (const id of ["measure", "only-thread"]) part(id).onchange = () => this.build();
    part("search").oninput = () => this.draw();
  }

  /** @param {number} node */
  frame(node) {
    return /** @type {Frame} */ (this.frames.get(node) || this.frames.get(0));
  }

  weigh() {
    const [from, to] = this.timeline.x.domain();
    const wanted = (/** @type {number} */ lane) => !input("only-thread").checked || lane === this.timeline.lane;
    this.own.fill(0);
    if (input("measure").value === "cpu") {
      for (let at = 0; at < data.samples.length; at += SAMPLE) {
        const time = data.samples[at + TIME];
        if (time >= from - 0.5 && time <= to + 0.5 && wanted(data.samples[at + LANE])) this.own[data.samples[at + SAMPLED]] += data.samples[at + WEIGHT];
      }
      return;
    }
    data.lanes.forEach(({ pieces }, lane) => {
      for (let at = 0; wanted(lane) && at < pieces.length; at += PIECE) {
        const length = Math.min(pieces[at + END], to) - Math.max(pieces[at + START], from);
        if (pieces[at + STATE] >= FIRST_WAIT && length > 0) this.own[pieces[at + STACK]] += length;
      }
    });
  }

  build() {
    this.weigh();
    // A node comes after its parent.
    const totals = this.own.slice();
    /** @type {number[][]} */
    const children = Array.from(totals, () => []);
    for (let node = totals.length - 1; node > 0; --node) {
      totals[parentOf(node)] += totals[node];
      if (totals[node] > 0) children[parentOf(node)].push(node);
    }
    const root = d3.hierarchy(0, (/** @type {number} */ node) => children[node]);
    root.sum((/** @type {number} */ node) => this.own[node]);
    d3.partition()(root.sort((/** @type {Frame} */ a, /** @type {Frame} */ b) => b.value - a.value));
    this.frames = new Map(root.descendants().map((/** @type {Frame} */ frame) => [frame.data, frame]));
    this.draw();
  }

  scale() {
    const { x0, x1 } = this.frame(this.widened);
    return d3.scaleLinear().domain([x0, x1]).range([0, this.holder.clientWidth]).clamp(true);
  }

  /** @param {[number, number]} point */
  frameAt([x, y]) {
    const place = this.scale().invert(x);
    /** @type {Frame | undefined} */
    let frame = this.frame(0);
    for (let row = ROW; frame && row <= y; row += ROW) frame = (frame.children || []).find((child) => child.x0 <= place && place < child.x1);
    return frame;
  }

  /** @param {number} stride */
  sidestep(stride) {
    const frame = this.frame(this.chosen);
    const siblings = (frame.parent && frame.parent.children) || [];
    this.choose(siblings[siblings.indexOf(frame) + stride]);
  }

  /**
   * @param {Frame | null | undefined} frame
   * @param {boolean} widen
   */
  choose(frame, widen = false) {
    if (!frame) return;
    this.chosen = frame.data;
    const { x0, x1 } = this.frame(this.widened);
    if (widen || frame.x1 <= x0 || frame.x0 >= x1) this.widened = frame.data;
    this.draw();
    scrollToRow(this.holder, frame.depth);
  }

  /** @param {number} weight */
  share(weight) {
    const amount = input("measure").value === "cpu" ? `${weight} samples` : duration(weight);
    return `${amount}, ${d3.format(".1%")(weight / (this.frame(0).value || 1))}`;
  }

  /** @param {Frame | undefined} frame */
  describe(frame) {
    if (frame) part("frame").textContent = frame.value ? `${nameOf(frame.data)}\n${this.share(frame.value)}` : "Nothing of this kind was recorded in this span.";
  }

  /** Returns for each name whether it has what is searched for. */
  search() {
    const wanted = input("search").value.toLowerCase();
    const hits = data.names.map((name) => wanted !== "" && name.toLowerCase().includes(wanted));
    const inside = new Uint8Array(this.own.length);
    let weight = 0;
    for (let node = 1; node < inside.length; ++node) {
      inside[node] = Number(inside[parentOf(node)] || hits[data.nodes[2 * node + 1]]);
      weight += inside[node] * this.own[node];
    }
    part("found").textContent = wanted ? `Found in ${this.share(weight)}` : "";
    return hits;
  }

  draw() {
    const hits = this.search();
    const context = brushFor(this.holder, Math.min(this.frame(0).height + 1, DEEPEST_FLAME) * ROW);
    const x = this.scale();
    const [ink, found, light] = ["ink", "found", "flame-light"].map(colour);
    const hue = input("measure").value === "cpu" ? 8 : 185;
    for (const pending = [this.frame(0)]; pending.length; ) {
      const frame = /** @type {Frame} */ (pending.pop());
      const [left, width] = [x(frame.x0), x(frame.x1) - x(frame.x0)];
      if (width < 0.5 || !frame.value || frame.depth >= DEEPEST_FLAME) continue;
      const name = data.nodes[2 * frame.data + 1];
      context.fillStyle = hits[name] ? found : `hsl(${hue + ((name * 17) % 42)}, 75%, ${light})`;
      context.fillRect(left, frame.depth * ROW, Math.max(width - 1, 0.5), ROW - 1);
      context.fillStyle = ink;
      label(context, data.names[name], left, frame.depth * ROW, width);
      for (const child of frame.children || []) pending.push(child);
    }
    const chosen = this.frame(this.chosen);
    Object.assign(context, { strokeStyle: colour("accent"), lineWidth: 2 });
    context.strokeRect(x(chosen.x0) + 1, chosen.depth * ROW + 1, x(chosen.x1) - x(chosen.x0) - 3, ROW - 3);
    this.describe(chosen);
  }
}

function start() {
  if (!data.lanes.length) return;
  for (const id of ["timeline-section", "flame-section"]) part(id).hidden = false;
  if (data.stalled || !data.samples.length) input("measure").value = "waits";
  let request = 0;
  const timeline = new Timeline(() => {
    clearTimeout(request);
    request = setTimeout(() => flame.build(), 60);
  });
  const flame = new Flame(timeline);
  timeline.chooseLongest(0, data.start, data.end, data.stalled ? FIRST_WAIT : Infinity);
  clearTimeout(request);
  flame.build();
  addEventListener("resize", () => timeline.resize());
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => timeline.resize());
}

start();
