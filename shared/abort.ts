interface Subscribers {
  readonly listeners: Set<() => void>;
  readonly notifyAll: () => void;
}

const subscribers = new WeakMap<AbortSignal, Subscribers>();

/**
 * Calls `listener` when the signal aborts, and gives the function that withdraws it. One signal can stand behind a call
 * to every node, and `addEventListener` walks all its listeners each time.
 */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  const { listeners, notifyAll } = subscribers.get(signal) ?? subscribersOf(signal);
  if (listeners.size === 0) signal.addEventListener("abort", notifyAll, { once: true });
  listeners.add(listener);
  return (): void => {
    listeners.delete(listener);
    // Node keeps a signal from `AbortSignal.any` alive for as long as it has a listener.
    if (listeners.size === 0) signal.removeEventListener("abort", notifyAll);
  };
}

function subscribersOf(signal: AbortSignal): Subscribers {
  const listeners = new Set<() => void>();
  const notifyAll = (): void => {
    for (const listener of listeners) listener();
  };
  subscribers.set(signal, { listeners, notifyAll });
  return { listeners, notifyAll };
}
