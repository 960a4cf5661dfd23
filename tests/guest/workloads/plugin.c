// The library that gauntlet loads and unloads.
__attribute__((noipa)) int plugin_leaf(int value) { return value + 1; }

int plugin_entry(int calls) {
  int sum = 0;
  for (int i = 0; i < calls; i++) sum = plugin_leaf(sum);
  return sum;
}
