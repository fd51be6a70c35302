import { setTimeout as sleep } from "node:timers/promises";
import { type JetStreamClient, type JetStreamManager, type MsgRequest, type NatsConnection, NatsError } from "nats";
import { KkError, messageOf } from "../../shared/errors.ts";

export interface JetStream {
  readonly connection: NatsConnection;
  readonly client: JetStreamClient;
  readonly manager: JetStreamManager;
  readonly replicas: number;
}

export interface Stored {
  readonly sequence: number;
  readonly data: Uint8Array;
}

/** Retries go on for this long, which outlasts the election that follows the loss of a server. */
const RETRY_FOR_MS = 45_000;
const RETRY_MS = 200;
const NO_MESSAGE = 10037;

// The transient errors: JetStream is not ready; too few servers are up to place a stream; the stream is
// offline; the stream is not found, which a server that has just started says until it has caught up.
const TRANSIENT_API_CODES = [10008, 10005, 10118, 10059];

export function apiCodeOf(caught: unknown): number | undefined {
  return caught instanceof NatsError ? caught.api_error?.err_code : undefined;
}

/** Repeats a request while JetStream has no leader or does not answer. The request must be safe to repeat. */
export async function withRetry<Result>({ connection }: JetStream, request: () => Promise<Result>): Promise<Result> {
  const deadline = Date.now() + RETRY_FOR_MS;
  for (;;) {
    try {
      return await request();
    } catch (caught) {
      if (!isTransient(caught) || connection.isClosed() || Date.now() > deadline) throw storeFailed(caught);
      await sleep(RETRY_MS);
    }
  }
}

/** Reads one message from the stream's leader, so a read is never stale and needs no consumer that could be lost. */
export function readMessage(
  jetStream: JetStream,
  stream: string,
  query: { readonly last_by_subj: string } | { readonly next_by_subj: string; readonly seq: number },
): Promise<Stored | undefined> {
  return withRetry(jetStream, async () => {
    try {
      const { seq, data } = await jetStream.manager.streams.getMessage(stream, query as MsgRequest);
      return { sequence: seq, data };
    } catch (caught) {
      if (apiCodeOf(caught) === NO_MESSAGE) return undefined;
      throw caught;
    }
  });
}

export async function* readSubject(
  jetStream: JetStream,
  stream: string,
  subject: string,
  after = 0,
): AsyncIterable<Stored> {
  for (let sequence = after; ; ) {
    const message = await readMessage(jetStream, stream, { next_by_subj: subject, seq: sequence + 1 });
    if (!message) return;
    sequence = message.sequence;
    yield message;
  }
}

/** What the wildcard at the end of `filter` stands for, in each subject that has a message. */
export async function subjectsUnder(jetStream: JetStream, stream: string, filter: string): Promise<string[]> {
  const { streams } = jetStream.manager;
  const { state } = await withRetry(jetStream, () => streams.info(stream, { subjects_filter: filter }));
  return Object.keys(state.subjects ?? {}).map((subject) => subject.slice(filter.length - 1));
}

export async function purgeSubject(jetStream: JetStream, stream: string, filter: string): Promise<void> {
  await withRetry(jetStream, () => jetStream.manager.streams.purge(stream, { filter }));
}

function isTransient(caught: unknown): boolean {
  if (!(caught instanceof NatsError)) return false;
  const code = apiCodeOf(caught);
  return code ? TRANSIENT_API_CODES.includes(code) : ["TIMEOUT", "503", "DISCONNECT"].includes(caught.code);
}

function storeFailed(caught: unknown): KkError {
  const reason = (caught instanceof NatsError && caught.api_error?.description) || messageOf(caught);
  return new KkError(
    {
      code: "store-failed",
      message: `the coordinator cannot use JetStream: ${reason}`,
      remedy: "Check that most of the NATS servers are up and have room on their disks.",
    },
    { cause: caught },
  );
}
