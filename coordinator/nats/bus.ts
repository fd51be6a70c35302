import { type NatsConnection, NatsError } from "nats";

export type Answer = { readonly data: Uint8Array } | "nobody" | "silence";

/** Signals between replicas. Nothing is stored, and any of them can be lost. */
export class Bus {
  readonly #connection: NatsConnection;

  constructor(connection: NatsConnection) {
    this.#connection = connection;
  }

  publish(topic: string, data: Uint8Array): void {
    if (!this.#connection.isClosed()) this.#connection.publish(subjectOf(topic), data);
  }

  /** Listens to a topic, and gives a function that ends the subscription. */
  subscribe(topic: string, hear: (data: Uint8Array, reply: (data: Uint8Array) => void) => void): () => void {
    if (this.#connection.isClosed()) return () => {};
    const subscription = this.#connection.subscribe(subjectOf(topic), {
      callback: (error, message) => {
        if (!error) hear(message.data, (data) => !this.#connection.isClosed() && message.respond(data));
      },
    });
    return () => subscription.unsubscribe();
  }

  /** Sends a request and gives the first reply. `nobody` is the server's word that the topic has no subscriber. */
  async ask(topic: string, data: Uint8Array, timeout: number): Promise<Answer> {
    try {
      return await this.#connection.request(subjectOf(topic), data, { timeout });
    } catch (caught) {
      return caught instanceof NatsError && caught.code === "503" ? "nobody" : "silence";
    }
  }
}

function subjectOf(topic: string): string {
  return `kkctl.bus.${topic}`;
}
