/** How a blob gets to one node. Each throws if it does not. */
export interface BlobSources<Node> {
  fromCoordinator(to: Node): Promise<void>;
  /** Resolves to false if the holder was at fault, so that another way can be tried. */
  fromPeer(holder: Node, to: Node): Promise<boolean>;
}

/** How long a swarm waits for transfers. */
export interface SwarmLimits {
  /** The first copy has the coordinator's link to itself for up to this long, so that peers can start sooner. */
  readonly headStartMs: number;
  readonly stallMs: number;
}

const SEEDS = 2;
const PEERS_TO_TRY = 2;
const UPLOADS_PER_HOLDER = 2;
/** After this many failures and no success, the nodes are taken to be unable to reach each other. */
const FAILURES_TO_GIVE_UP = 3;

/**
 * Spreads one blob: the coordinator sends it to two nodes, and every node that has it passes it on. If no transfer
 * ends for `stallMs`, the coordinator sends one more, so that slow or dead nodes do not hold up the rest.
 */
export class Swarm<Node> {
  readonly #limits: SwarmLimits;
  /** The nodes that have the blob, with the number of uploads that each has under way. */
  readonly #holders = new Map<Node, number>();
  /** The deliveries that wait for a source. Each is given a holder, or undefined for the coordinator. */
  readonly #waiting: ((holder: Node | undefined) => void)[] = [];
  #seeding = 0;
  #failures = 0;
  #successes = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(limits: SwarmLimits) {
    this.#limits = limits;
  }

  addHolder(node: Node): void {
    if (!this.#holders.has(node)) this.#holders.set(node, 0);
    this.#dispatch();
  }

  async deliver(to: Node, { fromCoordinator, fromPeer }: BlobSources<Node>): Promise<void> {
    for (let delivered = false, tries = 0; !delivered; tries++) {
      const holder = await new Promise<Node | undefined>((resolve) => {
        // After so many peers the fault is likely the node's own, and it goes straight to the coordinator.
        if (tries < PEERS_TO_TRY) this.#waiting.push(resolve);
        else this.#seed(resolve);
        this.#dispatch();
      });
      try {
        if (holder === undefined) await fromCoordinator(to);
        delivered = holder === undefined || (await fromPeer(holder, to));
        if (delivered) this.#holders.set(to, this.#holders.get(to) ?? 0);
        if (holder !== undefined) this.#judge(holder, delivered);
      } finally {
        this.#free(holder);
      }
    }
  }

  #judge(holder: Node, delivered: boolean): void {
    if (delivered) this.#successes++;
    else if (this.#holders.delete(holder)) this.#failures++;
  }

  #free(holder: Node | undefined): void {
    const uploads = holder === undefined ? undefined : this.#holders.get(holder);
    if (holder === undefined) this.#seeding--;
    else if (uploads !== undefined) this.#holders.set(holder, uploads - 1);
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#dispatch();
  }

  #dispatch(): void {
    const peersUnreachable = this.#successes === 0 && this.#failures >= FAILURES_TO_GIVE_UP;
    for (const [holder, uploads] of peersUnreachable ? [] : this.#holders) {
      if (this.#waiting.length === 0) break;
      const served = this.#waiting.splice(0, UPLOADS_PER_HOLDER - uploads);
      this.#holders.set(holder, uploads + served.length);
      for (const start of served) start(holder);
    }
    const seeds = this.#holders.size === 0 ? 1 : SEEDS;
    while (this.#waiting.length > 0 && (peersUnreachable || this.#holders.size + this.#seeding < seeds)) this.#seed();
    if (this.#waiting.length === 0) return;
    const { headStartMs, stallMs } = this.#limits;
    const waitMs = this.#holders.size + this.#seeding < SEEDS ? headStartMs : stallMs;
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      if (this.#waiting.length > 0) this.#seed();
      this.#dispatch();
    }, waitMs).unref();
  }

  #seed(start = this.#waiting.shift()): void {
    this.#seeding++;
    start?.(undefined);
  }
}
