import type { Routes } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { ROUTE_PROTOCOL } from "../../../shared/product.ts";
import { formatCidr, parseCidr } from "../../../shared/values/cidr.ts";
import { parseIp } from "../../../shared/values/host.ts";
import type { ReadContext, WriteContext } from "../../host/host.ts";
import type { Resource } from "../resource.ts";

/** Routes, each as `DESTINATION via ADDRESS`. */
type Table = string[];

/** The resource for the routes to other nodes' pods. */
export const routes: Resource<Routes, Table> = {
  observe: (_, context) => currentRoutes(context),

  compare(spec, table) {
    const [missing, stale] = [without(wanted(spec), table), without(table, wanted(spec))];
    if (missing.length + stale.length === 0) return undefined;
    const diff = [...stale.map((route) => `-${route}\n`), ...missing.map((route) => `+${route}\n`)].join("");
    return { summary: `add ${missing.length} and remove ${stale.length} routes to other nodes' pods`, diff };
  },

  apply: (spec, _, context) => setRoutes(wanted(spec), context),
  revert: (_, before, context) => setRoutes(before, context),
};

// Parsing keeps anything but an address out of the batch that `ip` reads.
function wanted(spec: Routes): Table {
  return spec.routes.map(({ destination, via }) => `${formatCidr(parseCidr(destination))} via ${parseIp(via)}`);
}

function without(table: Table, others: Table): Table {
  const excluded = new Set(others);
  return table.filter((route) => !excluded.has(route));
}

async function currentRoutes({ host, signal }: ReadContext): Promise<Table> {
  const listings = await Promise.all(
    ["-4", "-6"].map((family) =>
      host.tryRun(["ip", family, "route", "show", "proto", `${ROUTE_PROTOCOL}`], { signal }),
    ),
  );
  return listings.flatMap(({ stdout }) => stdout.match(/^\S+ via \S+/gm) ?? []);
}

async function setRoutes(table: Table, context: WriteContext): Promise<void> {
  const current = await currentRoutes(context);
  const input = [
    ...without(current, table).map((route) => `route delete ${route} proto ${ROUTE_PROTOCOL}\n`),
    ...without(table, current).map((route) => `route replace ${route} proto ${ROUTE_PROTOCOL}\n`),
  ].join("");
  if (input !== "") await context.host.run(["ip", "-batch", "-"], { input, signal: context.signal });
}
