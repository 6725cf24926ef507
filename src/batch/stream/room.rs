//! Back-pressure: a seat for each candidate, from when it is taken in until its record has been handed over.

use std::sync::{Arc, Condvar, Mutex};

/// What the seated candidates may take of memory, unless they all came at once.
const MOST_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub struct Room {
    pub seats: usize,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
struct State {
    taken: usize,
    bytes: usize,
    is_closed: bool,
}

pub struct Seat {
    room: Room,
    bytes: usize,
}

pub enum NoRoom {
    Full,
    Closed,
}

impl Room {
    pub fn new(seats: usize) -> Self {
        Self {
            seats,
            shared: Arc::default(),
        }
    }

    /// Waits for a seat. `None` once the room is closed.
    pub fn wait_for_seat(&self, bytes: usize) -> Option<Seat> {
        let (state, changed) = &*self.shared;
        let must_wait = |state: &mut State| !state.is_closed && !self.fits(state, &[bytes]);
        let mut state = changed.wait_while(state.lock().unwrap(), must_wait).unwrap();
        (!state.is_closed).then(|| self.seat(&mut state, bytes))
    }

    /// A seat for each of `sizes`, or none.
    pub fn take_seats(&self, sizes: &[usize]) -> Result<Vec<Seat>, NoRoom> {
        let mut state = self.shared.0.lock().unwrap();
        match (state.is_closed, self.fits(&state, sizes)) {
            (true, _) => Err(NoRoom::Closed),
            (false, false) => Err(NoRoom::Full),
            (false, true) => Ok(sizes.iter().map(|&bytes| self.seat(&mut state, bytes)).collect()),
        }
    }

    /// Those who have a seat keep it.
    pub fn close(&self) {
        self.shared.0.lock().unwrap().is_closed = true;
        self.shared.1.notify_all();
    }

    pub fn is_closed(&self) -> bool {
        self.shared.0.lock().unwrap().is_closed
    }

    pub fn taken(&self) -> usize {
        self.shared.0.lock().unwrap().taken
    }

    pub fn wait_until_closed_and_empty(&self) {
        let (state, changed) = &*self.shared;
        drop(changed.wait_while(state.lock().unwrap(), |state| !state.is_closed || state.taken > 0));
    }

    fn fits(&self, state: &State, sizes: &[usize]) -> bool {
        state.taken + sizes.len() <= self.seats
            && (state.taken == 0 || state.bytes + sizes.iter().sum::<usize>() <= MOST_BYTES)
    }

    fn seat(&self, state: &mut State, bytes: usize) -> Seat {
        state.taken += 1;
        state.bytes += bytes;
        Seat {
            room: self.clone(),
            bytes,
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let (state, changed) = &*self.room.shared;
        let mut state = state.lock().unwrap();
        state.taken -= 1;
        state.bytes -= self.bytes;
        changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_candidates_fill_the_room_before_its_seats_are_taken() {
        let room = Room::new(10);
        let large = room.take_seats(&[MOST_BYTES, 1]).ok().unwrap();
        assert!(matches!(room.take_seats(&[1]), Err(NoRoom::Full)));
        drop(large);
        assert!(matches!(room.take_seats(&[1; 11]), Err(NoRoom::Full)));
        assert_eq!(room.take_seats(&[1; 10]).ok().unwrap().len(), 10);
    }
}
