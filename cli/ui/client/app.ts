import { type Address, linkTo, parseAddress } from "./address.ts";
import { h, redraw } from "./dom.ts";
import { fleetPage } from "./fleet-page.ts";
import { FleetRecord } from "./fleet-record.ts";
import { badge, type Page, type Shell, timeOf } from "./parts.ts";
import { runPage } from "./run-page.ts";
import { runsPage } from "./runs-page.ts";
import { signIn } from "./session.ts";
import { subscribe } from "./stream.ts";

/** Events come in bursts, and one drawing does for all of a burst. */
const FRAME_MS = 60;
const THEME = "kkctl-theme";

class App implements Shell {
  readonly #fleet = new FleetRecord(() => this.changed());
  readonly #main = h("main");
  readonly #status = h("span", { role: "status" });
  readonly #alert = h("p", { class: "alert", role: "alert", hidden: true });
  readonly #tabs = { nodes: h("a", { href: "#/" }, "Fleet"), runs: h("a", { href: "#/runs" }, "Runs") };
  readonly #fleetPage = fleetPage(this);
  #page: Page = this.#fleetPage;
  #address = parseAddress("");
  #leaving = new AbortController();
  #frame: number | undefined;

  start(): void {
    const brand = h("h1", {}, h("img", { src: "/icon.svg", alt: "" }), h("span", {}, "kkctl"));
    const nav = h("nav", {}, Object.values(this.#tabs));
    const theme = h("button", { class: "button", click: switchTheme }, "Light / dark");
    document.body.replaceChildren(h("header", {}, brand, nav, this.#status, theme), this.#alert, this.#main);
    addEventListener("hashchange", () => (location.hash.startsWith("#key=") ? location.reload() : this.#route()));
    addEventListener("keydown", (event) => this.#onKey(event));
    void subscribe("/api/fleet", this.#fleet, new AbortController().signal);
    this.#route();
  }

  changed(): void {
    this.#frame ??= setTimeout(() => {
      this.#frame = undefined;
      this.#draw();
    }, FRAME_MS);
  }

  refine(change: (address: Address) => Partial<Address>): void {
    const address = parseAddress(location.hash);
    history.replaceState(null, "", linkTo({ ...address, ...change(address) }));
    this.#route();
  }

  #route(): void {
    const [before, address] = [this.#address, parseAddress(location.hash)];
    const { page, name } = address;
    this.#address = address;
    if (page !== before.page || (page === "runs" && name !== before.name)) {
      this.#leaving.abort();
      this.#leaving = new AbortController();
      if (page === "nodes") this.#page = this.#fleetPage;
      else this.#page = name ? runPage(name, this, this.#leaving.signal) : runsPage();
      scrollTo(0, 0);
    }
    if (page === "nodes") this.#tabs.nodes.href = linkTo({ ...address, name: "" });
    for (const [tab, link] of Object.entries(this.#tabs)) link.ariaCurrent = tab === page ? "page" : null;
    if (!this.#page.element.isConnected) this.#main.replaceChildren(this.#page.element);
    this.#draw();
  }

  #draw(): void {
    const { state, reason } = this.#fleet.connection;
    redraw(this.#status, badge(state));
    redraw(this.#alert, state === "stale" ? staleAlert(this.#fleet) : reason);
    this.#alert.hidden = reason === undefined;
    this.#main.hidden = state === "closed";
    // The runs arrive before the nodes, so their page is current sooner.
    const isDoubtful = this.#address.page === "nodes" ? state !== "live" : state === "stale";
    this.#main.classList.toggle("doubtful", isDoubtful);
    this.#page.draw(this.#fleet, this.#address);
  }

  #onKey(event: KeyboardEvent): void {
    if (event.target instanceof HTMLInputElement) return;
    if (event.key === "Escape" && this.#address.page === "nodes") location.hash = this.#tabs.nodes.hash;
    if (event.key !== "/") return;
    event.preventDefault();
    this.#main.querySelector("input")?.focus();
  }
}

function staleAlert({ connection, currentAt }: FleetRecord): string {
  if (currentAt === 0) return `The state of the fleet is not known: ${connection.reason}`;
  return `This view may be out of date, as it is from ${timeOf(currentAt)}: ${connection.reason}`;
}

function switchTheme(): void {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
  localStorage.setItem(THEME, style.colorScheme);
}

document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
await signIn();
new App().start();
