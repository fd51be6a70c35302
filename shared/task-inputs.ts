/** The name of the input which tells a task that one of its `optionalAfter`, on this node, did not succeed. */
export function absenceOf(node: string): string {
  return `absent/${node}`;
}
