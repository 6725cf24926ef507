// The dialog that shows one result.

class ResultDialog {
  element = byId("details");
  result = undefined;

  constructor(address) {
    this.address = address;
    byId("close").onclick = () => this.element.close();
    this.element.onclose = () => {
      // If the address has closed it, there is no result, or the next one is open already.
      if (this.result && !this.element.open) {
        history.back();
      }
    };
  }

  // `result` is undefined if none is open. Previous and Next step through `neighbours`.
  draw(result, neighbours) {
    const isNew = result !== this.result || !this.element.open;
    this.result = result;
    if (!result) {
      this.element.close();
      return;
    }
    const position = neighbours.indexOf(result);
    this.leadTo(byId("earlier"), neighbours[position - 1]);
    this.leadTo(byId("later"), position >= 0 ? neighbours[position + 1] : undefined);
    if (isNew) {
      this.open(result);
    }
  }

  leadTo(button, result) {
    button.disabled = !result;
    button.onclick = () => this.address.change({ result: String(result.position) });
  }

  async open(result) {
    byId("details-title").textContent = `${result.instance} · ${result.model} · #${result.index}`;
    byId("details-body").replaceChildren();
    this.element.ariaBusy = "true";
    if (!this.element.open) {
      this.element.showModal();
    }
    const body = await describe(result).catch((error) => [
      createElement("p", "note", `This browser cannot unpack it: ${error}`),
    ]);
    // The reader may have opened another result while this one was being unpacked.
    if (this.result !== result) {
      return;
    }
    byId("details-body").replaceChildren(...body);
    this.element.scrollTop = 0;
    this.element.querySelectorAll(".log").forEach(scrollLogToFocus);
    this.element.ariaBusy = "false";
  }
}
