// Lining up two lists, by their longest common subsequence.

// Above this many pairs of items, the middles of the lists are treated as having nothing in common.
const MAX_PAIRS = 9_000_000;

// Returns blocks `{ isSame, left, right }`, whose lists together make up the two given lists.
export function align(left, right, keyOf = (item) => item) {
  const blocks = [];
  let [leftDone, rightDone] = [0, 0];

  function addDifference(leftEnd, rightEnd) {
    if (leftEnd === leftDone && rightEnd === rightDone) return;
    blocks.push({ isSame: false, left: left.slice(leftDone, leftEnd), right: right.slice(rightDone, rightEnd) });
  }

  for (const [leftIndex, rightIndex] of matches(left.map(keyOf), right.map(keyOf))) {
    addDifference(leftIndex, rightIndex);
    if (!blocks.at(-1)?.isSame) blocks.push({ isSame: true, left: [], right: [] });
    blocks.at(-1).left.push(left[leftIndex]);
    blocks.at(-1).right.push(right[rightIndex]);
    [leftDone, rightDone] = [leftIndex + 1, rightIndex + 1];
  }
  addDifference(left.length, right.length);
  return blocks;
}

// Yield the positions of the items that are matched. A common start and a common end are always matched.
function* matches(left, right) {
  const shorter = Math.min(left.length, right.length);
  let start = 0;
  while (start < shorter && left[start] === right[start]) start++;
  let end = 0;
  while (start + end < shorter && left.at(-1 - end) === right.at(-1 - end)) end++;

  for (let index = 0; index < start; index++) yield [index, index];
  const middles = [left, right].map((keys) => keys.slice(start, keys.length - end));
  for (const [i, j] of commonSubsequence(...middles)) yield [start + i, start + j];
  for (let fromEnd = end; fromEnd > 0; fromEnd--) yield [left.length - fromEnd, right.length - fromEnd];
}

function* commonSubsequence(left, right) {
  if (left.length * right.length > MAX_PAIRS) return;

  // lengths[i][j] is the length of the longest common subsequence of left[i:] and right[j:].
  const lengths = Array.from({ length: left.length + 1 }, () => new Uint16Array(right.length + 1));
  for (let i = left.length - 1; i >= 0; i--) {
    for (let j = right.length - 1; j >= 0; j--) {
      const skipping = Math.max(lengths[i + 1][j], lengths[i][j + 1]);
      lengths[i][j] = left[i] === right[j] ? lengths[i + 1][j + 1] + 1 : skipping;
    }
  }

  let [i, j] = [0, 0];
  while (i < left.length && j < right.length) {
    if (left[i] === right[j]) yield [i++, j++];
    else if (lengths[i + 1][j] >= lengths[i][j + 1]) i++;
    else j++;
  }
}
