/** The adapter answers `unsupported`, and gaudit skips the case. */
export class Unsupported extends Error {}

export function need(condition, reason) {
  if (!condition) throw new Unsupported(reason);
}
