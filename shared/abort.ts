const listeners = new WeakMap<AbortSignal, Set<() => void>>();

/**
 * Calls `listener` when the signal aborts, and gives the function that withdraws it. One signal can stand behind a call
 * to every node, and `addEventListener` walks all its listeners each time.
 */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  const known = listeners.get(signal) ?? listenTo(signal);
  known.add(listener);
  return () => void known.delete(listener);
}

function listenTo(signal: AbortSignal): Set<() => void> {
  const all = new Set<() => void>();
  listeners.set(signal, all);
  const tellAll = (): void => {
    for (const listener of all) listener();
  };
  signal.addEventListener("abort", tellAll, { once: true });
  return all;
}
