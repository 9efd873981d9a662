use crate::Error;

/// What a driver's calls return. No error ever means that the task has ended.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// The text of the error, without its kind.
    pub fn message(&self) -> &str {
        let (Self::Invalid(text)
        | Self::Unavailable(text)
        | Self::Denied(text)
        | Self::Failed(text)) = self;
        text
    }

    /// Turns a failure to look into "cannot tell for now". A denial stays one.
    ///
    /// Use it in [`recover`](crate::Driver::recover), where `failed` has the task destroyed, and
    /// in [`destroy`](crate::Driver::destroy), where it leaks the task without a second try.
    pub fn into_unavailable(self) -> Self {
        match self {
            Self::Invalid(text) | Self::Failed(text) => Self::Unavailable(text),
            Self::Unavailable(_) | Self::Denied(_) => self,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Error::{Denied, Failed, Invalid, Unavailable};

    #[test]
    fn only_a_denial_survives_into_unavailable() {
        for kind in [Invalid, Failed, Unavailable] {
            assert_eq!(kind("why".into()).into_unavailable(), Unavailable("why".into()));
        }
        assert_eq!(Denied("why".into()).into_unavailable(), Denied("why".into()));
    }
}
