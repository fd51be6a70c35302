import type { FleetMessage } from "../model.ts";
import { h } from "./dom.ts";
import { fleetPage } from "./fleet-page.ts";
import type { Fleet, Page } from "./parts.ts";
import { runPage } from "./run-page.ts";
import { runsPage } from "./runs-page.ts";
import { signIn, subscribe } from "./stream.ts";

/** Events come in bursts, and one drawing does for all of a burst. */
const FRAME_MS = 60;
const THEME = "kkctl-theme";

class App {
  readonly #fleet: Fleet = {};
  readonly #main = h("main");
  readonly #status = h("span", { class: "badge", role: "status" }, "connecting");
  readonly #alert = h("p", { class: "alert", role: "alert", hidden: true });
  readonly #tabs = { fleet: h("a", { href: "#/" }, "Fleet"), runs: h("a", { href: "#/runs" }, "Runs") };
  readonly #fleetPage = fleetPage(() => this.#changed());
  #page: Page = this.#fleetPage;
  #selected = "";
  #leaving = new AbortController();
  #hiding = new AbortController();
  #frame: number | undefined;

  start(): void {
    const brand = h("h1", {}, h("img", { src: "/icon.svg", alt: "" }), "kkctl");
    const nav = h("nav", {}, Object.values(this.#tabs));
    const theme = h("button", { class: "button", click: switchTheme }, "Light / dark");
    document.body.replaceChildren(h("header", {}, brand, nav, this.#status, theme), this.#alert, this.#main);
    addEventListener("hashchange", () => (location.hash.startsWith("#key=") ? location.reload() : this.#route()));
    addEventListener("keydown", (event) => this.#onKey(event));
    document.addEventListener("visibilitychange", () => this.#follow());
    this.#follow();
    this.#route();
  }

  /** A browser allows a site only six connections, so a tab that is not shown gives its own up. */
  #follow(): void {
    this.#hiding.abort();
    if (document.hidden) return;
    this.#hiding = new AbortController();
    let fresh = true;
    const start = (): void => {
      fresh = true;
      this.#tell("live", "");
    };
    const receive = ({ nodes, gone = [], runs }: FleetMessage): void => {
      if (nodes && fresh) [this.#fleet.nodes, fresh] = [new Map(), false];
      for (const node of nodes ?? []) this.#fleet.nodes?.set(node.key, node);
      for (const key of gone) this.#fleet.nodes?.delete(key);
      if (runs) this.#fleet.runs = runs;
      this.#changed();
    };
    const fail = (reason: string, final: boolean): void =>
      final ? this.#tell("closed", reason) : this.#tell("reconnecting", `This view may be out of date: ${reason}`);
    void subscribe("/api/fleet", { start, receive, fail }, this.#hiding.signal);
  }

  #tell(status: string, alert: string): void {
    this.#status.textContent = status;
    this.#status.dataset.state = status === "live" ? "ok" : "failed";
    this.#alert.textContent = alert;
    this.#alert.hidden = alert === "";
    this.#main.hidden = status === "closed";
  }

  #route(): void {
    const [, kind = "", name = ""] = location.hash.split("/");
    this.#leaving.abort();
    this.#leaving = new AbortController();
    this.#selected = kind === "nodes" ? decodeURIComponent(name) : "";
    if (kind !== "runs") this.#page = this.#fleetPage;
    else this.#page = name ? runPage(name, () => this.#changed(), this.#leaving.signal) : runsPage();
    this.#tabs.fleet.ariaCurrent = kind === "runs" ? null : "page";
    this.#tabs.runs.ariaCurrent = kind === "runs" ? "page" : null;
    if (!this.#page.element.isConnected) this.#main.replaceChildren(this.#page.element);
    this.#page.draw(this.#fleet, this.#selected);
  }

  #changed(): void {
    this.#frame ??= setTimeout(() => {
      this.#frame = undefined;
      this.#page.draw(this.#fleet, this.#selected);
    }, FRAME_MS);
  }

  #onKey(event: KeyboardEvent): void {
    if (event.target instanceof HTMLInputElement) return;
    if (event.key === "Escape" && this.#selected !== "") location.hash = "#/";
    if (event.key !== "/") return;
    event.preventDefault();
    this.#main.querySelector("input")?.focus();
  }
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
