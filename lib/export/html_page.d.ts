// Debian's D3 comes without types.
declare const d3: any;
