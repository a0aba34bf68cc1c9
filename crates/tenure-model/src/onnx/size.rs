//! Sizes as expressions over the sizes of the model's inputs. Each is exact in every run that succeeds.
//!
//! Expressions are simplified as they are built, so that equal sizes usually look the same. Where they
//! do not, the fitted model compares them as it runs.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::{Add, Div, Mul, Sub};
use std::rc::Rc;

use crate::graph::{Dim, TensorId};
use crate::splitting::gcd;

/// Past these, an expression is not worth following.
const MAX_DEPTH: u32 = 512;
const MAX_PARTS: usize = 64;

#[derive(Clone)]
pub(crate) struct Size {
    /// `None` for a constant.
    expression: Option<Rc<Expression>>,
    fitted: Dim,
    /// A lower bound.
    least: Option<Dim>,
}

struct Expression {
    form: Form,
    /// A hash of the whole form, which stands for it in comparisons.
    key: u128,
    degree: i32,
    depth: u32,
}

/// By product of sorted factors, its coefficient. The empty product is 1.
type Terms = BTreeMap<Vec<Size>, Dim>;

#[derive(Hash)]
pub(crate) enum Form {
    /// Of an input of the model, or of a root.
    Axis(TensorId, usize),
    /// Of a list that the model computes from shapes and constants.
    Element(TensorId, usize),
    Sum(Terms),
    /// Rounded toward zero. Dividing by zero changes nothing.
    Quotient([Size; 2]),
    Minimum([Size; 2]),
    /// The second if the first is zero, and otherwise the third.
    IfZero([Size; 3]),
    /// The one that is not 1.
    Broadcast(BTreeSet<Size>),
}

impl Form {
    pub fn parts(&self) -> Vec<&Size> {
        match self {
            Self::Axis(..) | Self::Element(..) => Vec::new(),
            Self::Sum(terms) => terms.keys().flatten().collect(),
            Self::Quotient(parts) | Self::Minimum(parts) => parts.iter().collect(),
            Self::IfZero(parts) => parts.iter().collect(),
            Self::Broadcast(parts) => parts.iter().collect(),
        }
    }
}

impl Size {
    fn new(form: Form, fitted: Dim, degree: i32, least: Option<Dim>) -> Self {
        let [high, low] = [0u8, 1].map(|half| {
            let mut hasher = DefaultHasher::new();
            (half, &form).hash(&mut hasher);
            u128::from(hasher.finish())
        });
        let parts = form.parts();
        let overflows =
            matches!(&form, Form::Sum(terms) if terms.values().any(|&it| i64::try_from(it).is_err()));
        let depth = match overflows || parts.len() > MAX_PARTS {
            true => u32::MAX,
            false => parts.iter().map(|part| part.depth().saturating_add(1)).max().unwrap_or(0),
        };
        Self {
            expression: Some(Expression { form, key: high << 64 | low, degree, depth }.into()),
            fitted,
            least,
        }
    }

    pub fn axis(input: TensorId, axis: usize, fitted: Dim) -> Self {
        Self::new(Form::Axis(input, axis), fitted, 1, Some(0))
    }

    pub fn element(list: TensorId, index: usize, fitted: Dim) -> Self {
        Self::new(Form::Element(list, index), fitted, 1, None)
    }

    /// `None` for a constant.
    pub fn form(&self) -> Option<&Form> {
        Some(&self.expression.as_ref()?.form)
    }

    pub fn key(&self) -> u128 {
        self.expression.as_ref().map_or(self.fitted as u128, |it| it.key)
    }

    /// Its value at the sizes that the model is planned or fitted for.
    pub fn fitted(&self) -> Dim {
        self.fitted
    }

    /// About how many dynamic sizes it is the product of.
    pub fn degree(&self) -> i32 {
        self.expression.as_ref().map_or(0, |it| it.degree)
    }

    fn depth(&self) -> u32 {
        let of_constant = if i64::try_from(self.fitted).is_ok() { 0 } else { u32::MAX };
        self.expression.as_ref().map_or(of_constant, |it| it.depth)
    }

    pub fn is_tractable(&self) -> bool {
        self.depth() <= MAX_DEPTH
    }

    pub fn constant(&self) -> Option<Dim> {
        self.expression.is_none().then_some(self.fitted)
    }

    pub fn is_at_least(&self, least: Dim) -> bool {
        self.least >= Some(least)
    }

    /// The same size, with a lower bound that the caller knows.
    pub fn known_at_least(self, least: Option<Dim>) -> Self {
        Self { least: self.least.max(least), ..self }
    }

    /// The lists that it takes elements from.
    pub fn lists(&self) -> Vec<TensorId> {
        self.leaves(|form| if let Form::Element(list, _) = form { Some(*list) } else { None })
    }

    /// The inputs and roots whose axes it follows.
    pub fn measured(&self) -> Vec<TensorId> {
        self.leaves(|form| if let Form::Axis(tensor, _) = form { Some(*tensor) } else { None })
    }

    fn leaves(&self, tensor: fn(&Form) -> Option<TensorId>) -> Vec<TensorId> {
        let (mut seen, mut open, mut found) = (BTreeSet::new(), vec![self], Vec::new());
        while let Some(size) = open.pop() {
            let Some(form) = size.form() else { continue };
            found.extend(tensor(form));
            open.extend(form.parts().into_iter().filter(|part| seen.insert(part.key())));
        }
        found
    }

    pub fn minimum(&self, other: impl Into<Self>) -> Self {
        let mut pair = [self.clone(), other.into()];
        if let Some(at) = (0..2).find(|&at| pair[at].is_surely_below(&pair[1 - at])) {
            return pair[at].clone();
        }
        pair.sort();
        let [a, b] = &pair;
        let (fitted, least) = (a.fitted().min(b.fitted()), a.least.min(b.least));
        let degree = pair.iter().filter(|it| it.fitted() == fitted).map(Self::degree).max().unwrap_or(0);
        Self::new(Form::Minimum(pair), fitted, degree, least)
    }

    fn is_surely_below(&self, other: &Self) -> bool {
        self.constant().is_some_and(|own| other.is_at_least(own)) || (other - self).is_at_least(0)
    }

    pub fn maximum(&self, other: impl Into<Self>) -> Self {
        let other = other.into();
        (self + &other - self.minimum(&other)).known_at_least(self.least.max(other.least))
    }

    pub fn if_zero(&self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        let (then, otherwise) = (then.into(), otherwise.into());
        let chosen = if self.fitted() == 0 { &then } else { &otherwise };
        if self.constant().is_some() || self.is_at_least(1) || (self * -1).is_at_least(1) || then == otherwise
        {
            return chosen.clone();
        }
        let (fitted, degree, least) = (chosen.fitted(), chosen.degree(), then.least.min(otherwise.least));
        Self::new(Form::IfZero([self.clone(), then, otherwise]), fitted, degree, least)
    }

    pub fn if_negative(&self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        self.minimum(0).if_zero(otherwise, then)
    }

    /// How many steps from here stay short of the end.
    pub fn steps_to(&self, end: &Self, step: Dim) -> Self {
        let distance = if step > 0 { end - self } else { self - end };
        (distance.maximum(0) + (step.abs() - 1)) / step.abs()
    }

    pub fn broadcast<'a>(sizes: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut parts = BTreeSet::new();
        for size in sizes {
            match (size.form(), size.constant()) {
                (_, Some(1)) => {}
                // The others are this or 1, or the run fails.
                (_, Some(_)) => return size.clone(),
                (Some(Form::Broadcast(inner)), _) => parts.extend(inner.iter().cloned()),
                _ => drop(parts.insert(size.clone())),
            }
        }
        if parts.len() <= 1 {
            return parts.pop_first().unwrap_or_else(|| 1.into());
        }
        let fitted = parts.iter().map(Self::fitted).find(|&it| it != 1).unwrap_or(1);
        let degree = parts.iter().map(Self::degree).max().unwrap_or(0);
        Self::new(Form::Broadcast(parts), fitted, degree, Some(0))
    }

    pub fn product<'a>(sizes: impl IntoIterator<Item = &'a Self>) -> Self {
        sizes.into_iter().fold(1.into(), |product, size| product * size)
    }

    /// Whether the other is zero wherever this is, as far as their factors show.
    pub fn is_factor_of(&self, other: &Self) -> bool {
        let ((coefficient, own), (_, others)) = (self.factors(), other.factors());
        coefficient != 0 && own.iter().all(|factor| others.contains(factor))
    }

    /// A coefficient, and factors that have none. Sums are not multiplied out, so that they can cancel.
    pub fn factors(&self) -> (Dim, Vec<Self>) {
        let mut terms = self.terms();
        if terms.len() <= 1 {
            return terms.pop_first().map_or((0, Vec::new()), |(factors, times)| (times, factors));
        }
        let common = terms.values().fold(0, |common, times| gcd(common, times.saturating_abs()));
        terms.values_mut().for_each(|times| *times /= common);
        (common, vec![Self::sum(terms).known_at_least(self.least.map(|least| least.div_euclid(common)))])
    }

    fn from_factors(coefficient: Dim, mut factors: Vec<Self>) -> Self {
        factors.sort();
        let [only] = &factors[..] else { return Self::sum([(factors, coefficient)].into()) };
        let scaled =
            only.terms().into_iter().map(|(factors, times)| (factors, times.saturating_mul(coefficient)));
        let least = only.least.filter(|_| coefficient > 0).map(|least| least.saturating_mul(coefficient));
        Self::sum(scaled.collect()).known_at_least(least)
    }

    fn terms(&self) -> Terms {
        match self.form() {
            None if self.fitted == 0 => Terms::new(),
            None => [(Vec::new(), self.fitted)].into(),
            Some(Form::Sum(terms)) => terms.clone(),
            Some(_) => [(vec![self.clone()], 1)].into(),
        }
    }

    fn sum(mut terms: Terms) -> Self {
        terms.retain(|_, times| *times != 0);
        if terms.keys().all(Vec::is_empty) {
            return terms.into_values().sum::<Dim>().into();
        }
        if let (1, Some((factors, 1))) = (terms.len(), terms.first_key_value())
            && let [only] = &factors[..]
        {
            return only.clone();
        }
        let total = |value: &dyn Fn(&Self, Dim) -> Option<Dim>| {
            terms.iter().try_fold(0, |sum: Dim, (factors, &times)| {
                let term =
                    factors.iter().try_fold(times, |term, it| Some(term.saturating_mul(value(it, times)?)));
                Some(sum.saturating_add(term?))
            })
        };
        let fitted = total(&|factor, _| Some(factor.fitted())).unwrap_or(0);
        let least = total(&|factor, times| factor.least.filter(|&least| least >= 0 && times > 0));
        let degree = terms.keys().map(|factors| factors.iter().map(Self::degree).sum()).max().unwrap_or(0);
        Self::new(Form::Sum(terms), fitted, degree, least)
    }

    fn plus(&self, other: &Self) -> Self {
        let mut terms = self.terms();
        for (factors, times) in other.terms() {
            terms.entry(factors).and_modify(|own| *own = own.saturating_add(times)).or_insert(times);
        }
        Self::sum(terms).known_at_least(self.least.zip(other.least).map(|(a, b)| a.saturating_add(b)))
    }

    fn minus(&self, other: &Self) -> Self {
        self + other * -1
    }

    fn times(&self, other: &Self) -> Self {
        let ((a, own), (b, others)) = (self.factors(), other.factors());
        Self::from_factors(a.saturating_mul(b), [own, others].concat())
    }

    fn over(&self, divisor: &Self) -> Self {
        let ((a, mut above), (b, mut below)) = (self.factors(), divisor.factors());
        if a == 0 || b == 0 {
            return self.clone();
        }
        below.retain(|factor| above.iter().position(|it| it == factor).map(|at| above.remove(at)).is_none());
        let common = gcd(a.saturating_abs(), b.saturating_abs()) * b.signum();
        let pair = [(a, above), (b, below)]
            .map(|(times, rest)| Self::from_factors(times.saturating_div(common), rest));
        let [above, below] = &pair;
        let fitted = above.fitted().checked_div(below.fitted()).unwrap_or(above.fitted());
        match (above.constant(), below.constant()) {
            (_, Some(1)) => above.clone(),
            (Some(_), Some(_)) => fitted.into(),
            _ => {
                let least = (above.is_at_least(0) && below.is_at_least(0)).then_some(0);
                let degree = above.degree() - below.degree();
                Self::new(Form::Quotient(pair), fitted, degree, least)
            }
        }
    }
}

impl From<Dim> for Size {
    fn from(number: Dim) -> Self {
        Self { expression: None, fitted: number, least: Some(number) }
    }
}

impl From<&Size> for Size {
    fn from(size: &Size) -> Self {
        size.clone()
    }
}

/// A plan's sizes are all constants, which take the short way.
macro_rules! operators {
    ($($name:ident $method:ident $work:ident $of_constants:expr),*) => {$(
        impl<T: Into<Size>> $name<T> for &Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                let other = other.into();
                match self.constant().zip(other.constant()) {
                    Some((a, b)) => $of_constants(a, b).into(),
                    None => self.$work(&other),
                }
            }
        }

        impl<T: Into<Size>> $name<T> for Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                (&self).$method(other)
            }
        }
    )*};
}
operators!(
    Add add plus Dim::saturating_add,
    Sub sub minus Dim::saturating_sub,
    Mul mul times Dim::saturating_mul,
    Div div over |a: Dim, b| a.checked_div(b).unwrap_or(a)
);

/// The sizes' values.
pub fn fitted(sizes: &[Size]) -> Vec<Dim> {
    sizes.iter().map(Size::fitted).collect()
}

pub fn constants(numbers: &[Dim]) -> Vec<Size> {
    numbers.iter().map(|&number| number.into()).collect()
}

impl PartialEq for Size {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Size {}

impl PartialOrd for Size {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Size {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(&other.key())
    }
}

impl Hash for Size {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.key().hash(hasher);
    }
}
