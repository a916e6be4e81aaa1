// Search. "all_reduce", "AllReduce" and "all-reduce" are one word to it.

const plain = text => text.toLowerCase().replace(/[-_\s]/g, "");
let found = [];

// matcher returns a test of whether a node goes by some text: in its name, type, kind, group,
// key or source, or in the name that a finding gives it.
function matcher(query) {
  const has = text => plain(text).includes(query), strings = data.strings.map(has), groups = data.groups.map(has);
  const instances = data.instances.map(({ kind, group, key }) => strings[kind] || groups[group] || has(key));
  const named = new Set(data.findings.flatMap(f => f.nodes ?? []).filter(ref => has(ref.name)).map(ref => ref.node));
  return node => has(data.name[node]) || strings[data.type[node]] || strings[data.source[node]] ||
    instances[data.instance[node]] || named.has(node);
}

function search() {
  const query = plain($("search").value), matches = matcher(query);
  state.matches = query ? data.name.map((_, node) => matches(node)) : null;
  found = state.matches?.flatMap((match, node) => match ? [node] : []) ?? [];
  const exact = new Set(found.filter(node => plain(data.name[node]) === query));
  found.sort((a, b) => exact.has(b) - exact.has(a));
  fill("results", `${number(found.length)} found`, list(found, rankedLink, 6));
  $("results").hidden = !query;
  if (found.length > 0) showGraph(found[0]);
  redraw();
}
