/** Text that is not the value it should be. Whoever parsed it adds where it came from. */
export class InvalidValue extends Error {
  override readonly name = "InvalidValue";
  readonly remedy: string;

  constructor(message: string, remedy: string) {
    super(message);
    this.remedy = remedy;
  }
}
