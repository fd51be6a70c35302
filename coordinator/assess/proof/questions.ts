import { create, equals } from "@bufbuild/protobuf";
import type { Plan } from "../../../compile/core/plan.ts";
import type { PlannedImage } from "../../../compile/images/planned.ts";
import { registryNetwork } from "../../../compile/registry/network.ts";
import type { FieldPath } from "../../../plan/mistakes.ts";
import { lastOfEach } from "../../../shared/collections.ts";
import { type Probe, ProbeSchema } from "../../../shared/gen/kkctl/v1/proof_pb.ts";
import { type RegistryEndpoint, RegistryEndpointSchema } from "../../../shared/gen/kkctl/v1/registry_pb.ts";
import {
  ANY_REGISTRY,
  aliasesOf,
  apiRootOf,
  type Hop,
  hasLogin,
  plannedRoutes,
  type RegistryModel,
  routeOf,
} from "../../../shared/registry/model.ts";
import { type ImageRef, storedName } from "../../../shared/registry/reference.ts";
import { formatHostPort } from "../../../shared/values/host.ts";

/** One thing that a node is asked, and what hangs on the answer. */
export interface Question {
  readonly probe: Probe;
  readonly hops: readonly Hop[];
  readonly image?: { readonly ref: ImageRef; readonly field?: FieldPath };
  /** Whether the run must not start if no host serves. */
  readonly essential: boolean;
  /** Whether the run must not start if a mirror ends the pull, and so keeps it from the route's fallback. */
  readonly guardsFallback?: boolean;
}

/** A plan's registry settings, beside those that a node is known to have. */
export class Routes {
  readonly model: RegistryModel;
  readonly planned: ReadonlyMap<string, readonly Hop[]>;
  readonly #plan: Plan;
  readonly #earlier: readonly Routes[];

  /** With no earlier plan, every setting counts as new. */
  constructor(plan: Plan, earlier: readonly Plan[] = []) {
    this.#plan = plan;
    this.model = plan.registryModel();
    this.planned = plannedRoutes(this.model);
    this.#earlier = earlier.map((other) => new Routes(other));
  }

  /** Every host that a node may contact. */
  hops(): Hop[] {
    return [...this.planned.values()].flat();
  }

  isNew(route: (routes: Routes) => readonly Hop[] | undefined): boolean {
    return this.#changed((routes) => [routes.#network(), route(routes)?.map(({ endpoint }) => endpoint)]);
  }

  isNewHost(endpoint: RegistryEndpoint): boolean {
    return this.isNew((routes) =>
      routes
        .hops()
        .filter((hop) => equals(RegistryEndpointSchema, hop.endpoint, endpoint))
        .slice(0, 1),
    );
  }

  hasNewCredentials(endpoint: RegistryEndpoint): boolean {
    if (!hasLogin(endpoint) && !endpoint.clientCert) return false;
    return this.#changed((routes) => {
      const found = routes.hops().find((hop) => hop.endpoint.authority === endpoint.authority)?.endpoint;
      return [found?.username, found?.password, found?.identityToken, found?.clientCert];
    });
  }

  /** Hosts that this plan gives a login. */
  logins(): string[] {
    return this.hops().flatMap(({ endpoint }) => (hasLogin(endpoint) ? [endpoint.authority] : []));
  }

  #changed(view: (routes: Routes) => unknown): boolean {
    const now = JSON.stringify(view(this));
    return this.#earlier.length === 0 || this.#earlier.some((routes) => JSON.stringify(view(routes)) !== now);
  }

  #network(): unknown {
    const { addresses, httpProxy, httpsProxy } = registryNetwork({ plan: this.#plan });
    return [addresses, httpProxy, httpsProxy, this.#plan.spec.proxy?.noProxy];
  }
}

export function imageProbe(routes: Routes, ref: ImageRef): Probe {
  const nodeMayRoute = !routes.planned.has(formatHostPort(ref.registry));
  return create(ProbeSchema, {
    image: storedName(ref),
    route: routeOf(routes.model, ref.registry).map(({ endpoint }) => endpoint),
    nodeMayRoute,
    unplanned: nodeMayRoute && !routes.planned.has(ANY_REGISTRY),
  });
}

/**
 * The questions for a node that pulls these images. An upstream behind a mirror is contacted only if a pull would get
 * that far, or to try a new credential.
 */
export function questionsFor(
  routes: Routes,
  images: readonly PlannedImage[],
  bundled: readonly PlannedImage[],
): Question[] {
  const forImages = images.map((image): Question => {
    const route = ({ model }: Routes): Hop[] => routeOf(model, image.ref.registry);
    const probe = { ...imageProbe(routes, image.ref), unlessPresent: !routes.isNew(route) };
    return { probe, hops: route(routes), image, essential: true };
  });
  const [pulledFrom, bundledFrom] = [registriesOf(images), registriesOf(bundled)];
  const used = new Set(forImages.flatMap(({ hops }) => hops.map(({ endpoint }) => apiRootOf(endpoint))));
  const mirrorHosts = new Set(routes.hops().flatMap(({ mirror, host }) => (mirror ? [formatHostPort(host)] : [])));

  // A registry that no image needs stops a run only while its settings are new.
  const forRoutes = [...routes.planned]
    .filter(([name, hops]) => hops.length > 0 && !pulledFrom.has(name) && !mirrorHosts.has(name))
    .filter(([name]) => routes.model.mirrors.get(name)?.length || routes.model.hosts.has(name))
    .map(([name, hops]) => {
      const hasFallback = name === ANY_REGISTRY && !routes.model.offline;
      const needed =
        !hasFallback && !bundledFrom.has(name) && !hops.every(({ endpoint }) => used.has(apiRootOf(endpoint)));
      const isNew = routes.isNew(({ planned }) => planned.get(name));
      return { ...ping(hops, needed && isNew), guardsFallback: hasFallback && isNew };
    })
    .filter(({ essential, guardsFallback, hops }) => {
      const isUsed = hops.map(({ endpoint }) => used.has(apiRootOf(endpoint)));
      return essential || (guardsFallback && !isUsed[0]) || !isUsed.includes(true);
    });

  // A mirror also has a route of its own; its hop as a mirror is the one to keep.
  const mirrorsLast = routes.hops().sort((a, b) => Number(a.mirror !== undefined) - Number(b.mirror !== undefined));
  const forHosts = lastOfEach(mirrorsLast, (hop) => apiRootOf(hop.endpoint))
    .filter(({ endpoint, mirror }) => {
      const unproven = !used.has(apiRootOf(endpoint)) || routes.isNewHost(endpoint);
      return routes.hasNewCredentials(endpoint) || (mirror !== undefined && unproven);
    })
    .map((hop) => ping([hop], false));
  return [...forImages, ...forRoutes, ...forHosts];
}

function registriesOf(images: readonly PlannedImage[]): Set<string> {
  return new Set(images.flatMap(({ ref }) => aliasesOf(formatHostPort(ref.registry))));
}

function ping(hops: readonly Hop[], essential: boolean): Question {
  return { probe: create(ProbeSchema, { route: hops.map(({ endpoint }) => endpoint) }), hops, essential };
}
