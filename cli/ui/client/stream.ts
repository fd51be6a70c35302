import type { Ending } from "../model.ts";

export interface Subscriber<Message> {
  /** What follows replaces all that came before. */
  start(): void;
  receive(message: Message): void;
  fail(reason: string, final: boolean): void;
}

const SESSION = "kkctl-session";
const RETRY_MS = 2_000;
const NOT_ADMITTED = "This link has been used, or is too old. Press Enter where kkctl ui runs to get another.";

/** Trades the link's key for a session, and takes the key out of the address bar. */
export async function signIn(): Promise<void> {
  const key = /^#key=([\w-]+)$/.exec(location.hash)?.[1];
  if (!key) return;
  history.replaceState(null, "", "#/");
  const response = await fetch("/api/session", { method: "POST", headers: { authorization: `Bearer ${key}` } });
  if (response.ok) localStorage.setItem(SESSION, await response.text());
}

/** Follows a stream, again and again while it breaks off, until `signal` aborts. */
export async function subscribe<Message extends object>(
  path: string,
  subscriber: Subscriber<Message>,
  signal: AbortSignal,
): Promise<void> {
  while (!signal.aborted) {
    const { final, error } = await follow(path, subscriber, signal).catch((): Ending["end"] => {
      return { final: false, error: "kkctl ui does not answer" };
    });
    if (error !== undefined && !signal.aborted) subscriber.fail(error, final);
    if (final) return;
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

async function follow<Message extends object>(
  path: string,
  subscriber: Subscriber<Message>,
  signal: AbortSignal,
): Promise<Ending["end"]> {
  const response = await fetch(path, { signal, headers: { authorization: `Bearer ${localStorage.getItem(SESSION)}` } });
  if (response.status === 401) return { final: true, error: NOT_ADMITTED };
  if (!response.ok || !response.body) return { final: true, error: await response.text() };
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let started = false;
  for (let rest = "", read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) {
      const message = JSON.parse(line) as Message | Ending;
      if ("end" in message) return message.end;
      if (!started) subscriber.start();
      started = true;
      subscriber.receive(message);
    }
  }
  throw new Error("the stream broke off");
}
