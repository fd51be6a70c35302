import { type Ending, HEARTBEAT_MS } from "../model.ts";
import { authorization, awaitSignIn } from "./session.ts";

/** Whether what a stream has told can be trusted. A `closed` stream is not tried again. */
export interface Connection {
  readonly state: "connecting" | "live" | "stale" | "closed";
  /** What went wrong, if anything did. */
  readonly reason?: string;
}

export interface Subscriber<Message> {
  /** Called when a stream begins. Its messages replace all that came before. */
  start(): void;
  receive(message: Message): void;
  tell(connection: Connection): void;
}

const RETRY_MS = 2_000;
const STALE_MS = 3 * HEARTBEAT_MS;
/** A silent stream is dropped after this long, since an SSH tunnel can die without closing it. */
const GIVE_UP_MS = 60_000;

/** Follows a stream, again and again while it breaks off, until `signal` aborts. */
export async function subscribe<Message extends object>(
  path: string,
  subscriber: Subscriber<Message>,
  signal: AbortSignal,
): Promise<void> {
  while (!signal.aborted) {
    // A browser allows a site only six connections, so a tab that is not shown gives its own up.
    if (document.hidden) {
      subscriber.tell({ state: "connecting" });
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
      continue;
    }
    const { final, error } = await attempt(path, subscriber, signal);
    if (signal.aborted) return;
    if (final) return subscriber.tell({ state: "closed", reason: error });
    if (document.hidden) continue;
    subscriber.tell({ state: "stale", reason: error ?? "the coordinator stopped reporting" });
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

async function attempt<Message extends object>(
  path: string,
  subscriber: Subscriber<Message>,
  left: AbortSignal,
): Promise<Ending["end"]> {
  const over = new AbortController();
  const signal = AbortSignal.any([left, over.signal]);
  document.addEventListener("visibilitychange", () => over.abort(), { signal });
  let timer: number | undefined;
  const expectWord = (): void => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      subscriber.tell({ state: "stale", reason: "kkctl ui or its coordinator has gone silent" });
      timer = setTimeout(() => over.abort(), GIVE_UP_MS);
    }, STALE_MS);
  };
  try {
    expectWord();
    const response = await fetch(path, { signal, headers: { authorization: authorization() } });
    if (response.status === 401) return { final: true, error: awaitSignIn(await response.text()) };
    if (!response.ok || !response.body) return { final: true, error: await response.text() };
    let started = false;
    for await (const line of linesOf(response.body)) {
      const message = JSON.parse(line) as Message | Ending;
      if ("end" in message) return message.end;
      if (!started) subscriber.start();
      started = true;
      expectWord();
      subscriber.receive(message);
      subscriber.tell({ state: "live" });
    }
    return { final: false, error: "kkctl ui has stopped" };
  } catch {
    return { final: false, error: "kkctl ui does not answer" };
  } finally {
    clearTimeout(timer);
    over.abort();
  }
}

async function* linesOf(body: NonNullable<Response["body"]>): AsyncGenerator<string> {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop() ?? "";
    yield* lines;
  }
}
