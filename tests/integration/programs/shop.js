// Prints "ready" when its functions have long been compiled, and goes on for a minute.
function addUp(count) {
  let total = 0;
  for (let number = 0; number < count; number++) total += Math.sqrt(number);
  return total;
}

function checkOut(milliseconds) {
  let total = 0;
  for (const end = Date.now() + milliseconds; Date.now() < end; ) total += addUp(100000);
  return total;
}

const output = require("fs");
for (let round = 0; round < 8; round++) checkOut(100);
output.writeSync(1, "ready\n");
checkOut(60000);
