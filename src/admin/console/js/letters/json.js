// Takes JSON apart without interpreting its values. JSON.parse rounds integers beyond 2^53 and long decimals, and
// moves keys that look like numbers to the front.

/**
 * @param {string} json
 * @param {number} start The index of a string's opening quote.
 * @returns {number} That of its closing one.
 */
function endOfString(json, start) {
  let index = start + 1;
  while (index < json.length && json[index] !== '"') index += json[index] === "\\" ? 2 : 1;
  return index;
}

/**
 * An object's members, in order, each as the JSON text of its value.
 * @param {string | undefined} json Valid JSON.
 * @returns {Map<string, string> | null} Null unless it is an object.
 */
export function members(json) {
  if (!json?.trimStart().startsWith("{")) return null;
  /** @type {Map<string, string>} */
  const found = new Map();
  let [depth, start, colon] = [0, json.indexOf("{") + 1, -1];
  for (let index = start; index < json.length; index++) {
    const character = json[index];
    if (character === '"') index = endOfString(json, index);
    else if (character === "{" || character === "[") depth++;
    else if (depth > 0) depth -= Number(character === "}" || character === "]");
    else if (character === ":") colon = index;
    else if (colon > start && (character === "," || character === "}")) {
      found.set(JSON.parse(json.slice(start, colon)), json.slice(colon + 1, index).trim());
      start = index + 1;
    }
  }
  return found;
}
