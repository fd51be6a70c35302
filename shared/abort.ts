interface Audience {
  readonly listeners: Set<() => void>;
  readonly tellAll: () => void;
}

const audiences = new WeakMap<AbortSignal, Audience>();

/**
 * Calls `listener` when the signal aborts, and gives the function that withdraws it. One signal can stand behind a call
 * to every node, and `addEventListener` walks all its listeners each time.
 */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  const { listeners, tellAll } = audiences.get(signal) ?? audienceOf(signal);
  if (listeners.size === 0) signal.addEventListener("abort", tellAll, { once: true });
  listeners.add(listener);
  return (): void => {
    listeners.delete(listener);
    // Node keeps a signal from `AbortSignal.any` alive for as long as it has a listener.
    if (listeners.size === 0) signal.removeEventListener("abort", tellAll);
  };
}

function audienceOf(signal: AbortSignal): Audience {
  const listeners = new Set<() => void>();
  const tellAll = (): void => {
    for (const listener of listeners) listener();
  };
  audiences.set(signal, { listeners, tellAll });
  return { listeners, tellAll };
}
