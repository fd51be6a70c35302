import { repeated, say } from "./measure.ts";
import { packedFleet } from "./packed-fleet.ts";

const [FEW, MANY] = [200, 2000];

/** With the one that changes, these make `count`. Each is 300 bytes, and twenty share a folder. */
const unchanging = (count) =>
  Array.from({ length: count - 1 }, (_, index) => ({
    path: `/etc/site/${Math.floor(index / 20)}/${index}.conf`,
    content: `setting-${index} = `.padEnd(299, "x").concat("\n"),
  }));

export async function* filesRow({ hosts, repeats }) {
  say(`giving ${hosts} agents ${FEW} files, and ${hosts} others ${MANY}`);
  const fleets = await Promise.all([packedFleet(hosts), packedFleet(hosts)]);
  const [small, large] = fleets;
  try {
    const turn = async () => ({
      theirs: await large.whilePaused(() => small.change(unchanging(FEW))),
      ours: await small.whilePaused(() => large.change(unchanging(MANY))),
    });
    const [, ...turns] = await repeated(1 + repeats, turn);
    yield {
      work: `One of ${MANY} files changed on ${hosts} agents`,
      unit: "s",
      samples: turns.map(({ ours }) => ours),
      baseline: { name: `one of ${FEW}`, samples: turns.map(({ theirs }) => theirs) },
      target: { times: 4 },
    };
  } finally {
    await Promise.all(fleets.map((fleet) => fleet.stop()));
  }
}
